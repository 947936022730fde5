#include "andon/options.hpp"

#include <array>

#include "ir/strings.hpp"

namespace andon {
namespace {

constexpr std::array<std::string_view, 3> kGuardModes{"off", "on", "strict"};
constexpr std::array<std::string_view, 2> kGuardActions{"stop", "log"};
constexpr std::array<std::string_view, 3> kPrecisions{"exact", "f16", "bf16"};

template <typename Enum, std::size_t N>
Enum parse(std::string_view what, std::string_view word,
           const std::array<std::string_view, N>& names) {
  std::string choices;
  for (std::size_t i = 0; i < N; ++i) {
    if (names[i] == word) return static_cast<Enum>(i);
    choices += ir::cat(i == 0 ? "" : ", ", names[i]);
  }
  ir::fail(ErrorKind::input, "unknown ", what, " '", word, "': the choices are ", choices);
}

}  // namespace

std::string_view to_string(GuardMode mode) {
  return kGuardModes.at(static_cast<std::size_t>(mode));
}

std::string_view to_string(GuardAction action) {
  return kGuardActions.at(static_cast<std::size_t>(action));
}

std::string_view to_string(Precision precision) {
  return kPrecisions.at(static_cast<std::size_t>(precision));
}

GuardMode parse_guard_mode(std::string_view word) {
  return parse<GuardMode>("guard mode", word, kGuardModes);
}

GuardAction parse_guard_action(std::string_view word) {
  return parse<GuardAction>("guard action", word, kGuardActions);
}

Precision parse_precision(std::string_view word) {
  return parse<Precision>("precision", word, kPrecisions);
}

}  // namespace andon
