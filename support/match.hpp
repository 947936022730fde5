#pragma once

#include <type_traits>
#include <utility>
#include <variant>

namespace andon::inline support {

/// Calls the one of `cases` that takes the alternative that `value` holds. Name each alternative's
/// type rather than `auto`: then a new alternative fails to compile until it has a case.
template <typename Variant, typename... Cases>
decltype(auto) match(Variant&& value, Cases&&... cases) {
  struct Overloads : std::remove_cvref_t<Cases>... {
    using std::remove_cvref_t<Cases>::operator()...;
  };
  return std::visit(Overloads{std::forward<Cases>(cases)...}, std::forward<Variant>(value));
}

}  // namespace andon::inline support
