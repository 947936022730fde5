// The cost of a candidate where a scheduler decides by rules and has no model of the time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "support/fields.hpp"

namespace andon::codegen::cpu {

/// How far apart two candidates are: 1 for each decision in which they differ, and 1 for each
/// doubling of a size. It is 0 only for equal candidates, so with the distance from the preferred
/// candidate as the cost, that one always ranks first.
template <typename Candidate>
double distance(const Candidate& a, const Candidate& b) {
  struct Field {
    std::int64_t value;
    bool is_size;
  };
  const auto flatten = [](const auto& self, const auto& value, std::vector<Field>& fields) -> void {
    using T = std::remove_cvref_t<decltype(value)>;
    if constexpr (std::is_class_v<T>) {
      for_each_field(value, [&](const auto& field) { self(self, field, fields); });
    } else {
      fields.push_back({static_cast<std::int64_t>(value), std::is_same_v<T, std::int64_t>});
    }
  };
  std::vector<Field> left;
  std::vector<Field> right;
  flatten(flatten, a, left);
  flatten(flatten, b, right);

  double total = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const auto [low, high] = std::minmax(left[i].value, right[i].value);
    if (low == high) continue;
    // A size of 0 means that something is switched off, which is a decision like any other.
    const bool are_sizes = left[i].is_size && low > 0;
    total += are_sizes ? std::log2(static_cast<double>(high) / static_cast<double>(low)) : 1;
  }
  return total;
}

}  // namespace andon::codegen::cpu
