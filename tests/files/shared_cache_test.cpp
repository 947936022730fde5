// Real kernels, in processes that share a cache. Each process is this program, started afresh, so
// that no cache in memory can answer for the one on disk.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "andon/andon.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

enum class Start : std::uint8_t { any, cold, warm };

// What a process does: for `count` constants from `first` up, compiles and checks x + constant.
struct Job {
  int first = 0;
  int count = 1;
  Start start = Start::any;
};

class SharedCache : public OnPath {
 protected:
  // In a process that `spawn` started, does its job.
  static bool did_job() {
    const std::string words = environment("ANDON_TEST_JOB");
    if (words.empty()) return false;
    const Job job{words[0] - 'A', words[1] - 'A', static_cast<Start>(words[2] - 'A')};
    for (int constant = job.first; constant < job.first + job.count; ++constant) {
      Graph graph;
      graph.output("y", graph.input("x", f32, {5}) + (constant + 0.5));
      const Tensor y = compile(graph, path().options())({{"x", Tensor::full(f32, {5}, 1)}})["y"];
      EXPECT_TRUE(matches(y, Tensor::full(f32, {5}, constant + 1.5)));
    }
    if (job.start != Start::any) {
      EXPECT_EQ(statistics().kernels_compiled == 0, job.start == Start::warm);
    }
    return true;
  }

  pid_t spawn(const Job& job) const {
    const auto letter = [](auto number) {
      return static_cast<char>('A' + static_cast<int>(number));
    };
    const ScopedEnvironment words("ANDON_TEST_JOB",
                                  cat(letter(job.first), letter(job.count), letter(job.start)));
    const ScopedEnvironment where("ANDON_TEST_SHARED_CACHE", cache());
    const ScopedEnvironment scratch("TMPDIR", folder_.path());  // A killed process leaves its own.
    const ScopedEnvironment no_layers("ANDON_VULKAN_VALIDATION", "0");
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::string program = "/proc/self/exe";
    std::string filter = cat("--gtest_filter=", test.test_suite_name(), '.', test.name());
    std::string brief = "--gtest_brief=1";
    const std::array<char*, 4> arguments{program.data(), filter.data(), brief.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log().c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
    pid_t child = 0;
    const int error =
        posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::runtime_error("can't start a process");
    return child;
  }

  testing::AssertionResult succeeds(pid_t child) const {
    int status = -1;
    waitpid(child, &status, 0);
    if (status == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "status " << status << "\n" << contents(log());
  }

  std::string cache() const {
    const std::string shared = environment("ANDON_TEST_SHARED_CACHE");
    return shared.empty() ? folder_.path() + "/cache" : shared;
  }

 private:
  std::string log() const { return folder_.path() + "/log"; }

  TemporaryFolder folder_;
  ScopedEnvironment variable_{"ANDON_CACHE_DIR", cache()};
};
ANDON_ON_PATHS(SharedCache, one_path_a_backend());

TEST_P(SharedCache, EachOfSixteenProcessesGetsItsOwnKernelColdAndWarm) {
  if (did_job()) return;
  for (const Start start : {Start::any, Start::warm}) {
    std::vector<pid_t> children(16);
    for (int p = 0; p < 16; ++p) children[p] = spawn({.first = p % 4, .start = start});
    for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  }
}

TEST_P(SharedCache, DamagedEntriesAreRebuilt) {
  if (did_job()) return;
  ASSERT_TRUE(succeeds(spawn({.start = Start::cold})));
  const std::vector<std::function<void(std::string&)>> harms{
      [](std::string& bytes) { bytes.clear(); },
      [](std::string& bytes) { bytes.resize(bytes.size() / 2); },
      [](std::string& bytes) { bytes[bytes.size() * 7 / 8] ^= 0x10; }};
  for (const auto& harm : harms) {
    for (const std::string& file : listing(cache())) {
      std::string bytes = contents(file);
      if (!bytes.empty()) harm(bytes);
      write_file(file, bytes);
    }
    EXPECT_TRUE(succeeds(spawn({.start = Start::cold})));
    EXPECT_TRUE(succeeds(spawn({.start = Start::warm})));
  }
}

TEST_P(SharedCache, AProcessKilledWhileItFillsTheCacheHarmsNoLaterRun) {
  ANDON_FULL_ONLY();
  if (did_job()) return;
  const Job job{.count = 6};
  const auto before = std::chrono::steady_clock::now();
  ASSERT_TRUE(succeeds(spawn(job)));
  auto lifetime = std::chrono::steady_clock::now() - before;
  Random random(7);
  for (int kills = 0; kills < 100;) {
    clear_cache();
    const pid_t victim = spawn(job);
    std::this_thread::sleep_for(lifetime * random.real(0, 1));
    kill(victim, SIGKILL);
    int status = 0;
    waitpid(victim, &status, 0);
    if (WIFSIGNALED(status)) {
      ++kills;
    } else {
      lifetime = lifetime * 9 / 10;  // It ended first.
    }
    ASSERT_TRUE(succeeds(spawn(job))) << "after kill " << kills;
  }
}

}  // namespace
}  // namespace andon::test
