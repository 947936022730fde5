#include "andon/options.hpp"

#include <initializer_list>

#include "support/strings.hpp"

namespace andon {
namespace {

template <typename Enum>
Enum parse(std::string_view what, std::string_view word, std::initializer_list<Enum> values) {
  std::string choices;
  for (const Enum value : values) {
    if (to_string(value) == word) return value;
    choices += cat(choices.empty() ? "" : ", ", value);
  }
  fail(ErrorKind::input, "unknown ", what, " '", word, "': the choices are ", choices);
}

}  // namespace

std::string_view to_string(GuardMode mode) {
  switch (mode) {
    case GuardMode::off: return "off";
    case GuardMode::on: return "on";
    case GuardMode::strict: return "strict";
  }
  unhandled_enumerator();
}

GuardMode parse_guard_mode(std::string_view word) {
  return parse("guard mode", word, {GuardMode::off, GuardMode::on, GuardMode::strict});
}

std::string_view to_string(GuardAction action) {
  switch (action) {
    case GuardAction::stop: return "stop";
    case GuardAction::log: return "log";
  }
  unhandled_enumerator();
}

GuardAction parse_guard_action(std::string_view word) {
  return parse("guard action", word, {GuardAction::stop, GuardAction::log});
}

std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::exact: return "exact";
    case Precision::f16: return "f16";
    case Precision::bf16: return "bf16";
    case Precision::i8: return "i8";
  }
  unhandled_enumerator();
}

Precision parse_precision(std::string_view word) {
  return parse("precision", word,
               {Precision::exact, Precision::f16, Precision::bf16, Precision::i8});
}

}  // namespace andon
