#include "support/log.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>
#include <thread>

#include "tests/files/samples.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

using Log = WithFiles;

std::string standard_error_of_logging(LogLevel level, std::string_view message) {
  testing::internal::CaptureStderr();
  log(level, message);
  return testing::internal::GetCapturedStderr();
}

TEST_F(Log, MessagesGoToStandardErrorAsTheyAre) {
  set_log_sink({});
  EXPECT_EQ(standard_error_of_logging(LogLevel::warn, "100% {x}"), "andon: warning: 100% {x}\n");
}

TEST_F(Log, ASinkTakesThePlaceOfStandardError) {
  EXPECT_EQ(standard_error_of_logging(LogLevel::warn, "hello"), "");
  EXPECT_EQ(warnings, std::vector<std::string>{"hello"});
}

TEST_F(Log, ASinkThatThrowsDoesNotFailTheCaller) {
  set_log_sink([](LogLevel, std::string_view) { throw std::runtime_error("full"); });
  EXPECT_EQ(standard_error_of_logging(LogLevel::warn, "x"),
            "andon: error: the log sink failed: full\n");
}

TEST(LogLevels, TheEnvironmentGivesTheDefault) {
  const ScopedEnvironment level("ANDON_LOG", "INFO");
  if (!in_new_process()) return run_in_new_process();
  EXPECT_TRUE(log_enabled(LogLevel::info));
  EXPECT_FALSE(log_enabled(LogLevel::debug));
  set_log_level(LogLevel::off);
  EXPECT_EQ(standard_error_of_logging(LogLevel::error, "x"), "");
}

TEST_F(Log, AChildForkedWhileAThreadLogsCanLog) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's allocator may stay locked in the child";
  set_log_sink([](LogLevel, std::string_view) {});
  const std::jthread chatter([](const std::stop_token& stop) {
    while (!stop.stop_requested()) log(LogLevel::warn, "busy");
  });
  for (int i = 0; i < 40; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      log(LogLevel::warn, "child");
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace andon::test
