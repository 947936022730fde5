// What every op is written with.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "andon/ops.hpp"
#include "ir/float_state.hpp"
#include "ir/graph.hpp"
#include "ir/strings.hpp"

namespace andon::ir {

/// The node behind a value. The reference lasts until the next node is added.
const Node& node_of(const Value& value);

/// The scope of one op. The outermost one names the nodes and the errors of all that it is built
/// from, and leaves the graph as it was when it fails.
class Op {
 public:
  Op(std::string_view name, std::span<const Operand> operands);
  Op(std::string_view name, std::initializer_list<Operand> operands)
      : Op(name, std::span(operands.begin(), operands.size())) {}
  Op(std::string_view name, std::shared_ptr<Graph> graph, std::source_location where);
  ~Op();
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse(cat(parts...));
  }
  /// "q is f32[12, seq, 64]", with `otherwise` for a value that has no name.
  std::string show(const Value& value, std::string_view otherwise = "the operand") const;
  std::string show_pair(const Value& a, const Value& b) const;

  Value add(Node node, std::span<const Value> operands) const;
  Value add(Node node, std::initializer_list<Value> operands = {}) const {
    return add(std::move(node), std::span(operands.begin(), operands.size()));
  }
  void require_equal(const Size& a, const Size& b, std::string what) const;
  void require_le(const Size& a, const Size& b, std::string what) const;

  /// A value as it is; a number as a scalar of type `beside`.
  Value tensor(const Operand& operand, DType beside = f32) const;
  Value float_tensor(const Operand& operand) const;
  /// The one type of the tensors among `operands`, or f32 if there are none.
  DType common_type(std::span<const Operand> operands) const;
  /// A negative axis counts from the end.
  int axis(int axis, const Value& of) const;

  /// The shape that both broadcast to. `what` starts the error when there is none.
  Shape broadcast_shape(const Shape& a, const Shape& b, const std::string& what) const;
  /// Adds axes in front and repeats those of size 1. The others must be known, or have been
  /// required, to equal the sizes in `shape`, whose form they take.
  Value stretch(const Value& x, const Shape& shape) const;
  /// The same number of elements, which is not checked.
  Value reshaped(const Value& x, const Shape& shape) const;
  /// Keeps the axes. Nothing is an error: an empty axis gives the identity.
  Value reduce(Reduction reduction, const Value& x, std::vector<int> axes) const;

 private:
  [[noreturn]] void refuse(std::string_view message) const;
  Value scalar(const Operand& number, DType type) const;

  DefaultFloatState float_state_;  // Numbers are rounded as they are added.
  std::shared_ptr<Graph> graph_;
  std::size_t nodes_before_;
  std::size_t requirements_before_;
  int exceptions_before_;
};

/// A tensor cast to f32; a number as it is.
inline Operand widened(const Operand& x) {
  return std::holds_alternative<Value>(x.what) ? Operand(cast(x, f32)) : x;
}

/// Any of the graph's scalar ops but `cast`, with broadcasting.
Value elementwise(ScalarOp op, std::span<const Operand> operands);

}  // namespace andon::ir
