// Graphviz runs as a program, not as a library, so that Andon works where it is absent.
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "ir/strings.hpp"
#include "runtime/files/file_io.hpp"
#include "runtime/inspect/drawing.hpp"

namespace andon::runtime {
namespace {

constexpr int kPatienceSeconds = 60;
constexpr std::int64_t kMaxLayoutBytes = 64 << 20;

void check(bool succeeded) {
  if (!succeeded) ir::fail(ErrorKind::system, "Graphviz could not be run: ", last_error());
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
    if (error == ENOENT) ir::fail(ErrorKind::system, "Graphviz's dot was not on the PATH");
    errno = error;
    check(error == 0);
  }
  Dot(const Dot&) = delete;
  Dot& operator=(const Dot&) = delete;
  ~Dot() {
    // Only a child that has not been reaped is still ours to end: the host may reap its children.
    if (waitpid(id_, nullptr, WNOHANG) != 0) return;
    kill(id_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
  }

 private:
  pid_t id_ = 0;
};

}  // namespace

std::string run_graphviz(std::string_view source) {
  // A file in memory, since writing to a pipe could block, or raise SIGPIPE in the host.
  const Descriptor input(memfd_create("andon-drawing", MFD_CLOEXEC));
  check(input && pwrite(input.get(), source.data(), source.size(), 0) == std::ssize(source));
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC) == 0);
  const Descriptor output(ends[0]);
  const Dot dot(input.get(), Descriptor(ends[1]).get());

  pollfd waiting{.fd = output.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&waiting, 1, kPatienceSeconds * 1000)) == 0) {
    ir::fail(ErrorKind::system, "Graphviz took more than ", kPatienceSeconds, " seconds");
  }
  std::string layout;
  check(read_all(output.get(), layout, kMaxLayoutBytes));
  return layout;
}

}  // namespace andon::runtime
