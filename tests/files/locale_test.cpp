#include <clocale>
#include <cstdlib>
#include <locale>

#include "andon/andon.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

class GermanNumbers : public std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

// Few machines have a German C locale installed, but most have its source.
bool become_german(const std::string& folder) {
  std::locale::global(std::locale(std::locale::classic(), new GermanNumbers));
  if (std::setlocale(LC_ALL, "de_DE.UTF-8") != nullptr) return true;
  const std::string command = "localedef -i de_DE -f ISO-8859-1 '" + folder + "/de_DE'";
  const ScopedEnvironment search("LOCPATH", folder);
  // NOLINTNEXTLINE(bugprone-command-processor, cert-env33-c): the command is our own.
  return std::system(command.c_str()) == 0 && std::setlocale(LC_ALL, "de_DE") != nullptr;
}

/// What a dump holds, the generated code among it. SPIRV-Tools writes its disassembly, which the
/// page shows too, through the global C++ locale, and has no way to choose another.
std::string dumped(const Graph& graph, const Target& target) {
  const TemporaryFolder folder;
  dump(graph, target, folder.path());
  std::string text;
  for (const std::string& file : listing(folder.path())) {
    const bool disassembly = file.ends_with(".spvasm") || file.ends_with(".html");
    if (target.backend != Backend::vulkan || !disassembly) text += contents(file);
  }
  return text;
}

class GermanHost : public OnPath {};
ANDON_ON_PATHS(GermanHost, one_path_a_backend());

TEST_P(GermanHost, GetsTheSameResultsCodeFilesAndCacheKeys) {
  const TemporaryFolder folder;
  const auto files = [&](const Options& options) {
    const Graph graph = Graph::parse("input x: f32[1234]\ny = mul(x, 0.5)\noutput y");
    const Tensor y = compile(graph, options)({{"x", Tensor::full(f32, {1234}, 2)}})["y"];
    const std::string npy = folder.path() + "/y.npy";
    const std::string weights = folder.path() + "/y.safetensors";
    save_npy(npy, y);
    save_safetensors(weights, {{"y", load_npy(npy)}});
    EXPECT_TRUE(matches(load_safetensors(weights).at("y"), Tensor::full(f32, {1234}, 1)));
    return graph.to_text() + contents(npy) + contents(weights);
  };
  if (!in_new_process()) {
    files(path().options());  // This fills the cache.
    return run_in_new_process();
  }
  const std::string plain = files({.device = "reference"});
  const Graph fresh = Graph::parse("input x: f32[1234]\ny = mul(x, 1234.5)\noutput y");
  const std::string plain_dump = dumped(fresh, path().resolve());
  const bool german_c_locale = become_german(folder.path());
  const std::int64_t before = statistics().kernels_compiled;
  EXPECT_EQ(files(path().options()), plain);
  EXPECT_EQ(statistics().kernels_compiled, before);

  EXPECT_TRUE(dumped(fresh, path().resolve()) == plain_dump);
  EXPECT_TRUE(matches(compile(fresh, path().options())({{"x", Tensor::full(f32, {1234}, 2)}})["y"],
                      Tensor::full(f32, {1234}, 2469)));
  if (!german_c_locale) GTEST_SKIP() << "only the C++ locale was German: there is none for C";
  EXPECT_STREQ(std::localeconv()->decimal_point, ",");
}

}  // namespace
}  // namespace andon::test
