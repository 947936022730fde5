#include "andon/options.hpp"

#include <array>

#include "ir/strings.hpp"

namespace andon {
namespace {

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

GuardMode parse_guard_mode(std::string_view word) {
  return parse<GuardMode, 3>("guard mode", word, {"off", "on", "strict"});
}

GuardAction parse_guard_action(std::string_view word) {
  return parse<GuardAction, 2>("guard action", word, {"stop", "log"});
}

Precision parse_precision(std::string_view word) {
  return parse<Precision, 3>("precision", word, {"exact", "f16", "bf16"});
}

}  // namespace andon
