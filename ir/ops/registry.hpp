// Makes a C++ op available by name. A Registration beside the op's definition is all that the text
// format, the C API, Python and the manual know of it. See "Adding an op" in docs/contributing.md.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "andon/op_table.hpp"
#include "ir/ops/builder.hpp"

namespace andon::ir {

/// One call of an op by name.
struct Call {
  andon::Graph& graph;
  const Op& op;
  std::span<const Operand> operands;
  const Attributes& attributes;             ///< With the signature's defaults filled in.
  std::span<const std::string_view> names;  ///< The signature's parameters, in order.

  /// The attribute `name` as a `T`, or nothing when it is absent. Another type is an input error.
  template <typename T>
  std::optional<T> find(std::string_view name) const {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return std::nullopt;
    T value{};
    read(name, found->second, value);
    return value;
  }

  /// The same for an attribute that must be present.
  template <typename T>
  T get(std::string_view name) const {
    std::optional<T> value = find<T>(name);
    if (!value) op.fail("it needs the attribute '", name, "'");
    return *std::move(value);
  }

  /// The value for the C++ function's parameter at `position`, which has type `T`.
  template <typename T>
  T argument(std::size_t position) const {
    if constexpr (std::is_same_v<T, Operand>) {
      return operands[position];
    } else if constexpr (std::is_same_v<T, std::vector<Operand>>) {
      return {operands.begin(), operands.end()};
    } else if constexpr (requires(T value) { value.has_value(); }) {
      return find<typename T::value_type>(names[position]);
    } else if constexpr (std::is_same_v<T, OptionalAxis>) {
      return find<int>(names[position]);
    } else if constexpr (std::is_same_v<T, Axes> || std::is_same_v<T, std::vector<int>>) {
      return find<T>(names[position]).value_or(T());
    } else {
      return get<T>(names[position]);
    }
  }

 private:
  // One overload for each C++ type that an attribute can be read as.
  void read(std::string_view name, const Attribute& from, bool& to) const;
  void read(std::string_view name, const Attribute& from, int& to) const;
  void read(std::string_view name, const Attribute& from, std::int64_t& to) const;
  void read(std::string_view name, const Attribute& from, double& to) const;
  void read(std::string_view name, const Attribute& from, DType& to) const;
  void read(std::string_view name, const Attribute& from, Text& to) const;
  void read(std::string_view name, const Attribute& from, Size& to) const;
  void read(std::string_view name, const Attribute& from, Shape& to) const;
  void read(std::string_view name, const Attribute& from, std::vector<int>& to) const;
  void read(std::string_view name, const Attribute& from, Axes& to) const;
  void read(std::string_view name, const Attribute& from, NegativeIndex& to) const;
};

/// Constructing one at namespace scope adds an op to `op_table()`. OpInfo describes the `signature`
/// and the `doc`.
class Registration {
 public:
  using Builder = std::function<Value(const Call&)>;

  /// For a function whose parameters match the signature's, one for one and in order.
  template <typename... Parameters>
  Registration(Value (*function)(Parameters...), std::string_view signature, std::string_view doc) {
    const auto build = [function](const Call& call) {
      return invoke(function, call, std::index_sequence_for<Parameters...>());
    };
    add(build, sizeof...(Parameters), signature, doc);
  }

  /// For any other op: `build` reads the operands and attributes itself.
  Registration(Value (*build)(const Call&), std::string_view signature, std::string_view doc) {
    add(build, std::nullopt, signature, doc);
  }

 private:
  template <typename... Parameters, std::size_t... kPositions>
  static Value invoke(Value (*function)(Parameters...), const Call& call,
                      std::index_sequence<kPositions...> /*positions*/) {
    // Braces evaluate from left to right, so the first bad attribute is the one that is reported.
    const std::tuple<std::remove_cvref_t<Parameters>...> arguments{
        call.argument<std::remove_cvref_t<Parameters>>(kPositions)...};
    return function(std::get<kPositions>(arguments)...);
  }

  static void add(Builder build, std::optional<std::size_t> parameter_count,
                  std::string_view signature, std::string_view doc);
};

}  // namespace andon::ir
