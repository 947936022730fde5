#include "tests/support/environment.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

namespace andon::test {
namespace {

constexpr const char* kChildMarker = "ANDON_TEST_CHILD";

void assign(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool full_run() { return environment("ANDON_TEST_FULL") == "1"; }
bool in_ci() { return environment("CI") == "true"; }

ScopedEnvironment::ScopedEnvironment(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  assign(name_, value);
}

ScopedEnvironment::~ScopedEnvironment() { assign(name_, before_); }

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / "andon-test-XXXXXX"), maker_(getpid()) {
  if (mkdtemp(path_.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), path_);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (getpid() == maker_) std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::text_of(const std::string& extension) const {
  std::ostringstream text;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (entry.path().extension() == extension) text << std::ifstream(entry.path()).rdbuf();
  }
  return text.str();
}

bool in_new_process() { return !environment(kChildMarker).empty(); }

void run_in_new_process() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  std::string brief = "--gtest_brief=1";
  const std::array<char*, 4> arguments{program.data(), filter.data(), brief.data(), nullptr};

  const ScopedEnvironment marker(kChildMarker, "1");
  // Under sharding, a filter of one test would leave most children with nothing to run.
  const ScopedEnvironment shards("GTEST_TOTAL_SHARDS", std::nullopt);
  const ScopedEnvironment shard("GTEST_SHARD_INDEX", std::nullopt);
  pid_t child = 0;
  ASSERT_EQ(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0) << "the new process failed; its output is above";
}

}  // namespace andon::test
