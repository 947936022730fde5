// The settings of a test run, and what a test borrows from the process.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>

/// Skips a long test unless ANDON_TEST_FULL=1.
#define ANDON_FULL_ONLY() \
  if (!andon::test::full_run()) GTEST_SKIP() << "a long test; ./dev test --full runs it"

namespace andon::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Empty when the variable is not set.
std::string environment(const char* name);
bool full_run();
bool in_ci();

/// Sets a variable, or unsets it, until the end of the scope.
class ScopedEnvironment {
 public:
  ScopedEnvironment(std::string name, const std::optional<std::string>& value);
  ~ScopedEnvironment();
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// A new, private folder that goes, with all in it, at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  const std::string& path() const { return path_; }
  /// What the files with this extension hold, joined, at any depth.
  std::string text_of(const std::string& extension) const;

 private:
  std::string path_;
  int maker_;  // A forked child leaves the folder to its parent.
};

/// Whether this process was started by `run_in_new_process`.
bool in_new_process();
/// Runs the current test again in a process of its own, with this one's kernel cache and
/// environment. Its failures are this test's.
void run_in_new_process();

}  // namespace andon::test
