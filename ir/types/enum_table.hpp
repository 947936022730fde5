// Turns a `switch` that gives each enumerator's traits into a table at compile time. The compiler
// checks that the switch is complete, and the table can be indexed and iterated.
#pragma once

#include <array>
#include <cstddef>

namespace andon::ir {

/// The rows `Row(Enum{0})`, `Row(Enum{1})` and so on. The enumerators must have their default
/// values, and `Row` must return a row with an empty `name` for any other value.
template <typename Enum, auto Row>
consteval auto enum_table() {
  constexpr std::size_t kCount = [] {
    std::size_t count = 0;
    while (!Row(static_cast<Enum>(count)).name.empty()) ++count;
    return count;
  }();
  std::array<decltype(Row(Enum{})), kCount> rows{};
  for (std::size_t i = 0; i < kCount; ++i) rows[i] = Row(static_cast<Enum>(i));
  return rows;
}

}  // namespace andon::ir
