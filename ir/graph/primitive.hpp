// The primitives that every op reduces to, and the traits of each.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace andon::ir {

/// What a node computes. The names in backquotes are the fields of Node that the kind uses. No
/// primitive broadcasts its operands implicitly: every change of shape is an explicit view.
enum class NodeKind : std::uint8_t {
  input,      ///< The input called `name`.
  weight,     ///< The weight called `name`.
  constant,   ///< The elements in `data`, row-major.
  size,       ///< The value of `sizes[0]`, as a tensor of rank 0.
  iota,       ///< The vector 0, 1, 2, ...
  reshape,    ///< The operand's elements, in the same row-major order.
  permute,    ///< Axis i is the operand's axis `axes[i]`.
  broadcast,  ///< Repeats the operand's axes of constant size 1. The rank stays the same.
  slice,      ///< Index i on axis d reads `sizes[d] + i * steps[d]`. The rank stays the same.
  map,        ///< Applies the scalar `op` to operands that all have this node's shape.
  gather,     ///< NumPy's take_along_axis(x, indices, `axes[0]`), without broadcasting.
  concat,     ///< Joins the operands along `axes[0]`.
  /// (x, fill): the axis `axes[0]` of x becomes two, which number the windows and the taps of one.
  /// Index (i, j) reads x at `sizes[0] + i * steps[0] + j * steps[1]`, or where that is outside x
  /// the scalar `fill`.
  window,
  /// (x, values): x, with `values` in place of its elements from `sizes[0]` on along `axes[0]`.
  update_slice,
  /// (x, indices, values): NumPy's put_along_axis along `axes[0]`, without broadcasting. Each
  /// value, in order, replaces the element that it meets, or with `adds` is added to it.
  scatter,
  /// The i64 positions along `axes[0]` in stable ascending order, or `descending`, with NaN as the
  /// largest. Only as many are kept as this node's shape has along that axis.
  argsort,
  reduce,    ///< Applies `reduction` over the sorted `axes`, which are kept with size 1.
  scan,      ///< The inclusive running sum along `axes[0]`.
  contract,  ///< [batch..., m, k] times [batch..., k, n], of one float type, to any float type.
  guard,     ///< Checks its first operand as `guard` says, and has that operand's value.
};

/// A slice's step up to this can be multiplied by any real tensor's stride without overflow.
inline constexpr std::int64_t kLongestStep = std::int64_t{1} << 24;

enum class PrimitiveClass : std::uint8_t {
  leaf,         ///< Has no operands.
  view,         ///< Only changes how its operand is indexed.
  elementwise,  ///< Each element comes from the same position of its operands.
  indexing,     ///< Each element is copied from one of several places.
  loop,         ///< Each element needs a loop over an axis.
  check,        ///< Computes nothing new: `guard`.
};

struct PrimitiveTraits {
  NodeKind kind = NodeKind::input;
  std::string_view name{};     ///< In the text format. Users keep it in files, so it can't change.
  std::string_view op_name{};  ///< The public op that is nearest to it, for messages.
  PrimitiveClass primitive_class = PrimitiveClass::leaf;
};

const PrimitiveTraits& traits(NodeKind kind);
std::span<const PrimitiveTraits> all_primitives();

inline bool is_leaf(NodeKind kind) { return traits(kind).primitive_class == PrimitiveClass::leaf; }
inline bool is_view(NodeKind kind) { return traits(kind).primitive_class == PrimitiveClass::view; }
/// Whether the primitive needs a skeleton's loops, so that no consumer can inline it.
inline bool starts_kernel(NodeKind kind) {
  return traits(kind).primitive_class == PrimitiveClass::loop;
}

/// Whether each element is a copy from one of several operands, and its position says from where.
inline bool copies_by_position(NodeKind kind) {
  return kind == NodeKind::concat || kind == NodeKind::update_slice || kind == NodeKind::window;
}
/// Whether the result is the first operand with some elements changed, by the last operand.
inline bool changes_a_copy(NodeKind kind) {
  return kind == NodeKind::update_slice || kind == NodeKind::scatter;
}

}  // namespace andon::ir
