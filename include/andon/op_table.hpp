// The ops by name, for front ends: the text format, the C API and Python all go through here.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "andon/graph.hpp"

namespace andon {

/// An attribute of type `str`. A bare string would be read as a Size.
struct Text {
  std::string value;
  bool operator==(const Text&) const = default;
};

/// An integer is a constant Size, and a list of integers is a Shape.
using Attribute = std::variant<bool, double, Size, Shape, DType, Text>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct OpInfo {
  std::string_view name;
  int min_operands = 0;
  int max_operands = 0;  ///< -1 for any number.
  std::vector<std::string_view> attributes{};
  /// In Python's syntax: "softmax(x: Value, axis: int = -1)". The parameters of type Value, Operand
  /// or Sequence[Value] are the operands, and the rest are attributes. `apply` fills in an
  /// attribute's default, but not an operand's. An attribute of type `Dimension | Value` is
  /// passed as one more operand when it is a tensor. `*name: Value` is one or more operands.
  std::string_view signature{};
  std::string_view doc{};  ///< What it computes, in a few sentences.
};

/// Every op of `ops.hpp` that gives one value, and `arange`. The scalar ops come first, then the
/// rest by name.
std::span<const OpInfo> op_table();

/// Adds the op `name` to `graph`. An unknown op or attribute is an error with a suggestion.
Value apply(Graph& graph, std::string_view name, std::span<const Operand> operands,
            const Attributes& attributes = {});

}  // namespace andon
