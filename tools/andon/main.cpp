// The andon command. docs/command.md describes it.
#include <cstdio>
#include <new>

#include "andon/error.hpp"
#include "commands.hpp"

namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;
constexpr int kGuardTripped = 3;

int exit_status(andon::ErrorKind kind) {
  using enum andon::ErrorKind;
  if (kind == guard) return kGuardTripped;
  return kind == input || kind == index || kind == limit ? kBadInput : kFailed;
}

int report(const char* message, int status) {
  std::fprintf(stderr, "andon: %s\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto arguments = andon::command::parse_arguments(argc, argv);
    const auto [text, failed] =
        arguments ? andon::command::execute(*arguments) : andon::command::Outcome{};
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
        std::fflush(stdout) != 0) {
      return report("can't write to standard output", kFailed);
    }
    return failed ? kFailed : 0;
  } catch (const andon::Error& error) {
    return report(error.what(), exit_status(error.kind()));
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
