// Walks over the fields of plain structs, so that a cache key can't leave one out.
#pragma once

#include <boost/pfr/core.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "support/strings.hpp"

namespace andon::inline support {

/// Calls `visit` on each field of an aggregate that has no base class, in order.
template <typename Aggregate, typename Visit>
void for_each_field(Aggregate& value, const Visit& visit) {
  boost::pfr::for_each_field(value, [&](auto& field) { visit(field); });
}

/// Appends `value` to `key`, so that two values of one type give the same text only when they are
/// equal. It takes numbers, enumerators and strings, and any optionals, variants, lists and
/// aggregates of those.
template <typename T>
void append_key(std::string& key, const T& value) {
  const auto add = [&](const auto& part) { append_key(key, part); };
  if constexpr (std::is_floating_point_v<T>) {
    append(key, value);
    key += ' ';
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    append(key, static_cast<std::int64_t>(value));
    key += ' ';
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    add(std::string_view(value).size());
    key += value;
  } else if constexpr (requires { value.has_value(); }) {
    add(value.has_value());
    if (value) add(*value);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    add(value.index());
    std::visit(add, value);
  } else if constexpr (requires { value.begin(); }) {
    add(value.size());
    for (const auto& item : value) add(item);
  } else {
    for_each_field(value, add);
  }
}

template <typename... Values>
std::string key_of(const Values&... values) {
  std::string key;
  (append_key(key, values), ...);
  return key;
}

}  // namespace andon::inline support
