// Op: the helper with which every op checks its operands and adds its nodes to the graph.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "andon/ops.hpp"
#include "ir/graph/graph.hpp"
#include "support/float_state.hpp"
#include "support/strings.hpp"

namespace andon::ir {

/// The node behind a value. The reference lasts until the next node is added.
const Node& node_of(const Value& value);

/// The scope of one op while it is being built. Ops nest, as softmax calls exp. The outermost scope
/// gives its name and source line to every node and error, and removes its nodes if it throws.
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
  /// For a message: "q is f32[12, seq, 64]", with `otherwise` for a value that has no name.
  std::string show(const Value& value, std::string_view otherwise = "the operand") const;
  std::string show_pair(const Value& a, const Value& b) const;

  Value add(Node node, std::span<const Value> operands) const;
  Value add(Node node, std::initializer_list<Value> operands = {}) const {
    return add(std::move(node), std::span(operands.begin(), operands.size()));
  }
  void require_equal(const Size& a, const Size& b, std::string what) const;
  void require_le(const Size& a, const Size& b, std::string what) const;

  /// Returns a Value unchanged, and makes a number into a scalar of type `beside`.
  Value tensor(const Operand& operand, DType beside = f32) const;
  /// The same, but it is an error unless the result has a float type.
  Value float_tensor(const Operand& operand) const;
  /// The one type of the tensors among `operands`, or f32 if there are none.
  DType common_type(std::span<const Operand> operands) const;
  /// Checks an axis of `of`, and resolves a negative one, which counts from the end.
  int axis(int axis, const Value& of) const;

  /// The shape that both broadcast to. `what` starts the error when there is none.
  Shape broadcast_shape(const Shape& a, const Shape& b, const std::string& what) const;
  /// Broadcasts `x` to `shape` without checks. Each size other than 1 must be known, or have been
  /// required, to equal its counterpart in `shape`, and the result uses `shape`'s expression for
  /// it.
  Value expand(const Value& x, const Shape& shape) const;
  /// Reshapes `x`. The caller must know that the number of elements stays the same.
  Value reshaped(const Value& x, const Shape& shape) const;
  /// Reduces over the sorted `axes`, and keeps them with size 1. An empty axis gives the identity.
  Value reduce(Reduction reduction, const Value& x, std::vector<int> axes) const;

 private:
  [[noreturn]] void refuse(std::string_view message) const;
  Value scalar(const Operand& number, DType type) const;

  DefaultFloatState float_state_;  // Constants are rounded here, whatever the caller's mode.
  std::shared_ptr<Graph> graph_;
  std::size_t nodes_before_;
  std::size_t requirements_before_;
  int exceptions_before_;
};

/// Casts a tensor to f32, and leaves a number unchanged.
inline Operand widened(const Operand& x) {
  return std::holds_alternative<Value>(x.what) ? Operand(cast(x, f32)) : x;
}

/// Applies any scalar op that a graph may hold, except `cast`, with broadcasting.
Value elementwise(ScalarOp op, std::span<const Operand> operands);

}  // namespace andon::ir
