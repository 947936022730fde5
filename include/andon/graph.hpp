// Building a graph: its inputs, weights, values and outputs. The ops are in ops.hpp.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "andon/dtype.hpp"
#include "andon/size.hpp"
#include "andon/tensor.hpp"

namespace andon {

namespace ir {
struct Graph;
struct GraphAccess;
}  // namespace ir

/// Where a value came from, as errors, plans and guard reports name it. Any field may be empty.
struct Source {
  std::string op{};    ///< The op as the user wrote it, such as "softmax".
  std::string name{};  ///< The value's name, or the path of its module.
  std::string file{};
  int line = 0;
  bool operator==(const Source&) const = default;
};

/// A tensor in a graph. It keeps its graph alive.
class Value {
 public:
  Value() = default;
  bool defined() const { return graph_ != nullptr; }
  DType dtype() const;
  Shape shape() const;
  int rank() const;
  /// The size of one axis; a negative axis counts from the end.
  Size size(int axis) const;
  /// Names the op that made this value, for plans and guard reports.
  Value named(std::string name) const;

 private:
  friend struct ir::GraphAccess;
  std::shared_ptr<ir::Graph> graph_;
  std::int32_t node_ = -1;
};

/// What an op takes: a value, a number or a size. A number takes the type of the tensor beside it.
/// The implicit conversion records the caller's source line.
struct Operand {
  using Location = std::source_location;
  Operand(Value value, Location at = Location::current()) : what(std::move(value)), where(at) {}
  Operand(Size size, Location at = Location::current()) : what(std::move(size)), where(at) {}
  Operand(double number, Location at = Location::current()) : what(number), where(at) {}
  template <std::integral T>
  Operand(T number, Location at = Location::current()) : what(Size(number)), where(at) {}

  std::variant<Value, Size, double> what;
  Location where;
};

/// A declared input, weight or output.
struct Port {
  std::string name;
  DType dtype = f32;
  Shape shape;
};

enum class Guarding : std::uint8_t { guarded, unguarded };
using enum Guarding;

/// A computation under construction. Copies refer to the same graph. Build it from one thread.
class Graph {
 public:
  using Location = std::source_location;
  Graph();

  Value input(std::string name, DType dtype, Shape shape, Location at = Location::current());
  /// A tensor that is bound once, by `compile`, so that it can be packed or kept on the device.
  Value weight(std::string name, DType dtype, Shape shape, Location at = Location::current());
  /// A weight together with its value, which must not change afterwards.
  Value weight(std::string name, const Tensor& value, Location at = Location::current());
  /// A copy of `value` that is part of the graph.
  Value constant(const Tensor& value, Location at = Location::current());
  /// A number or a size as a tensor of rank 0.
  Value scalar(const Operand& number, DType dtype = f32);
  /// 0, 1, ..., size - 1.
  Value arange(const Size& size, DType dtype = i64, Location at = Location::current());
  void output(std::string name, const Value& value, Guarding guarding = guarded);
  /// Each call leaves `value` in the caller's tensor for `input`, and a call that is stopped leaves
  /// it as it was. When `value` is made from `input` by `update_slice` or a scatter, only the
  /// changed elements are written, and guarded. In the graph, `input` remains the old value.
  void update(const Value& input, const Value& value, Guarding guarding = guarded);

  /// For front ends: ops added from now on carry `source` in place of the C++ caller's line.
  /// An empty `op` leaves each op its own name, and `{}` returns to the default.
  void set_source(Source source);

  std::vector<Port> inputs() const;
  std::vector<Port> weights() const;
  std::vector<Port> outputs() const;
  /// The inputs that a call changes.
  std::vector<Port> updates() const;
  /// The values that were given to `weight`.
  TensorMap weight_values() const;

  /// The `.andon` text of this graph. `parse` reads it back as the same graph.
  std::string to_text() const;
  /// `file` is the name that errors and guard reports give to the text.
  static Graph parse(std::string_view text, const std::string& file = "<text>");
  static Graph load(const std::string& path);
  void save(const std::string& path) const;

 private:
  friend struct ir::GraphAccess;
  std::shared_ptr<ir::Graph> graph_;
};

}  // namespace andon
