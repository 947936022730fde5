#include "tests/support/paths.hpp"

#include <ostream>
#include <sstream>

#include "andon/error.hpp"
#include "runtime/vulkan/probes.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

bool is_selected(const Path& path) {
  std::istringstream words(environment("ANDON_TEST_PATHS"));
  if (words.str().empty()) return true;
  for (std::string word; std::getline(words, word, ',');) {
    if (path.name == word || path.name.starts_with(word + "_")) return true;
  }
  return false;
}

/// Asks the compiler's runtime and not Andon, so that a fault in Andon's answer can't hide a path.
bool must_run_in_ci(const Path& path) {
#if defined(__x86_64__)
  if (path.target == "x86-64-v3") return __builtin_cpu_supports("x86-64-v3") != 0;
  if (path.target == "x86-64-v4") return __builtin_cpu_supports("x86-64-v4") != 0;
#endif
  return true;
}

std::vector<Path> all_but(bool (*unwanted)(const Path&)) {
  std::vector<Path> paths = all_paths();
  std::erase_if(paths, unwanted);
  return paths;
}

}  // namespace

Options Path::options(GuardMode guard) const {
  return {.device = device, .target = target, .guard = guard};
}

std::ostream& operator<<(std::ostream& stream, const Path& path) { return stream << path.name; }

std::vector<Path> all_paths() {
  std::vector<Path> paths{
#if defined(__x86_64__)
      {"cpu_v2", "cpu", "x86-64-v2"},
      {"cpu_v3", "cpu", "x86-64-v3"},
      {"cpu_v4", "cpu", "x86-64-v4"},
#endif
      {"cpu_host", "cpu", "host"},
      {"vulkan_plain", "vulkan", "vulkan-plain"},
      {"vulkan_coopmat", "vulkan", "vulkan-coopmat"},
      {"vulkan_coopmat2", "vulkan", "vulkan-coopmat2"},
  };
  std::erase_if(paths, [](const Path& path) { return !is_selected(path); });
  return paths;
}

std::vector<Path> cpu_paths() {
  return all_but([](const Path& path) { return path.is_vulkan(); });
}

std::vector<Path> vulkan_paths() {
  return all_but([](const Path& path) { return !path.is_vulkan(); });
}

std::vector<Path> plain_vulkan_path() {
  return all_but([](const Path& path) { return path.name != "vulkan_plain"; });
}

std::vector<Path> matrix_paths() {
  return all_but([](const Path& path) { return !path.is_cooperative(); });
}

std::vector<Path> one_path_a_backend() {
  return all_but(
      [](const Path& path) { return path.name != "cpu_host" && path.name != "vulkan_plain"; });
}

Target host_with_amx() {
  Target target = find_target("host");
  if (!target.cpu.amx && target.cpu.arch == "x86-64") target.cpu.features += ",-amx-tile";
  target.cpu.vector_bytes = 64;
  target.cpu.vector_registers = 32;
  target.cpu.amx = true;
  return target;
}

void OnPath::SetUp() {
  try {
    path().resolve();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal || (in_ci() && must_run_in_ci(path()))) throw;
    GTEST_SKIP() << path() << " can't run here: " << error.what();
  }
  // A test that starts many processes turns the layers off in those.
  if (in_ci() && path().is_vulkan() && environment("ANDON_VULKAN_VALIDATION") != "0") {
    ASSERT_TRUE(runtime::vulkan::validation_active()) << "CI needs the validation layers";
  }
}

}  // namespace andon::test
