// Lays out a drawing with Graphviz. It runs as a child process, not as a library, so that Andon
// works where it is not installed.
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "engine/inspect/drawing.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

constexpr int kTimeoutSeconds = 60;
constexpr std::int64_t kMaxLayoutBytes = 64 << 20;

void check(bool succeeded) {
  if (!succeeded) fail(ErrorKind::system, "Graphviz could not be run: ", last_error());
}

/// A running `dot`, which does not outlive this object.
class Dot {
 public:
  Dot(int input, int output) {
    posix_spawn_file_actions_t actions;
    check(posix_spawn_file_actions_init(&actions) == 0);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    std::string program = "dot";
    std::string format = "-Tjson0";
    const std::array<char*, 3> arguments{program.data(), format.data(), nullptr};
    const int error = posix_spawnp(&id_, "dot", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT) fail(ErrorKind::system, "Graphviz's dot was not on the PATH");
    errno = error;
    check(error == 0);
  }
  Dot(const Dot&) = delete;
  Dot& operator=(const Dot&) = delete;
  ~Dot() {
    // The host application may have reaped the child already, and then its id may belong to another
    // process. So kill it only if it is still running as our child.
    if (waitpid(id_, nullptr, WNOHANG) != 0) return;
    kill(id_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
  }

 private:
  pid_t id_ = 0;
};

}  // namespace

std::string run_graphviz(std::string_view source) {
  // The input is a file in memory, since writing to a pipe could block, or raise SIGPIPE in the
  // host application.
  const Descriptor input(memfd_create("andon-drawing", MFD_CLOEXEC));
  check(input && pwrite(input.get(), source.data(), source.size(), 0) == std::ssize(source));
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC) == 0);
  const Descriptor output(ends[0]);
  const Dot dot(input.get(), Descriptor(ends[1]).get());

  pollfd waiting{.fd = output.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&waiting, 1, kTimeoutSeconds * 1000)) == 0) {
    fail(ErrorKind::system, "Graphviz took more than ", kTimeoutSeconds, " seconds");
  }
  std::string layout;
  check(read_all(output.get(), layout, kMaxLayoutBytes));
  return layout;
}

}  // namespace andon::engine
