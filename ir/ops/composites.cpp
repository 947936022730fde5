// Ops that are only mathematics over the others. No pass and no backend knows their names.
// Most work in f32, so that their constants and inner values keep their range.
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/ops/builder.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::widened;

constexpr double kInf = std::numeric_limits<double>::infinity();

/// Unlike the public `max`, it allows an empty row.
Value row_max(const Op& op, const Value& x, int axis) {
  return op.reduce(ir::Reduction::max, x, {op.axis(axis, x)});
}

/// The last axes of `x` that a norm with this weight covers.
std::vector<int> norm_axes(const Op& op, const Value& x, const Operand& weight) {
  const auto* tensor = std::get_if<Value>(&weight.what);
  const int count = tensor != nullptr ? std::max(tensor->rank(), 1) : 1;
  if (count > x.rank()) op.fail("it normalises ", count, " axes, and ", op.show(x));
  std::vector<int> axes;
  for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

/// Gives each query head the key or value head of its group.
Value shared_by_groups(const Op& op, const Value& x, const Value& q) {
  if (x.rank() < 3 || q.rank() < 3) return x;
  const Size heads = x.size(-3);
  const Size wanted = q.size(-3);
  if (heads == 1 || wanted == 1 || heads == 0 || heads == wanted) return x;
  const Size group = floor_div(wanted, heads);
  op.require_equal(group * heads, wanted, "the heads don't divide: " + op.show_pair(q, x));
  Shape split = x.shape();
  split.insert(split.end() - 2, 1);
  Shape repeated = split;
  repeated.end()[-3] = group;
  Shape merged = x.shape();
  merged.end()[-3] = wanted;
  return op.reshaped(op.stretch(op.reshaped(x, split), repeated), merged);
}

Value positions(const Op& op, const Size& count) {
  return op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {count}});
}

Value attend(const Op& op, const std::vector<Operand>& qkv, const Value* mask,
             const AttentionOptions& options) {
  const DType type = op.common_type(qkv);
  Value q = op.float_tensor(qkv[0]);
  const Value k = op.float_tensor(qkv[1]);
  const Value v = op.float_tensor(qkv[2]);
  for (const Value& x : {q, k, v}) {
    if (x.rank() < 2) op.fail("it takes [..., length, depth], and ", op.show(x));
  }
  op.require_equal(q.size(-1), k.size(-1), "depths differ: " + op.show_pair(q, k));
  op.require_equal(k.size(-2), v.size(-2), "lengths differ: " + op.show_pair(k, v));
  const Value keys = shared_by_groups(op, k, q);
  const Value values = shared_by_groups(op, v, q);

  // The scores take every batch axis at once, so that nothing repeats them later.
  Shape shape = q.shape();
  for (const Value* other : {&values, mask}) {
    if (other == nullptr || other->rank() <= 2) continue;
    Shape batch = other->shape();
    batch.end()[-1] = batch.end()[-2] = 1;
    shape = op.broadcast_shape(shape, batch, "batches differ: " + op.show_pair(q, *other));
  }
  q = op.stretch(q, shape);

  const Size depth = q.size(-1);
  Value scores = matmul(q, transpose(keys), {.dtype = f32});
  scores = options.scale ? scores * *options.scale : scores * rsqrt(op.tensor(max(depth, 1)));
  if (mask != nullptr) {
    if (mask->dtype() != boolean && mask->dtype() != type && mask->dtype() != f32) {
      op.fail("the mask must be bool or ", type, ", and ", op.show(*mask, "it"));
    }
    const Value spread = broadcast_to(*mask, scores.shape());
    scores = mask->dtype() == boolean ? where(spread, scores, -kInf) : scores + cast(spread, f32);
  }
  if (options.causal) {
    const Value query = op.reshaped(positions(op, scores.size(-2)), {scores.size(-2), 1});
    constexpr std::int64_t kFar = std::int64_t{1} << 60;  // Past any key, and adding it can't wrap.
    const Size offset =
        options.offset.is_constant() ? max(min(options.offset, kFar), -kFar) : options.offset;
    scores = where(le(positions(op, scores.size(-1)), query + offset), scores, -kInf);
  }
  const Value weights = where(eq(row_max(op, scores, -1), -kInf), 0, softmax(scores));
  return matmul(cast(weights, type), values);
}

}  // namespace

Value exp_sub(const Operand& x, const Operand& m) {
  const Op op("exp_sub", {x, m});
  return exp(x - m);
}

Value normalize(const Operand& e, const Operand& s) {
  const Op op("normalize", {e, s});
  return e / s;
}

Value softmax(const Operand& x, int axis) {
  const Op op("softmax", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  const Value e = exp_sub(wide, row_max(op, wide, axis));
  return cast(normalize(e, sum(e, axis, keepdims)), value.dtype());
}

Value log_softmax(const Operand& x, int axis) {
  const Op op("log_softmax", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  const Value shifted = wide - row_max(op, wide, axis);
  return cast(shifted - log(sum(exp(shifted), axis, keepdims)), value.dtype());
}

Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias, double eps) {
  const Op op("layer_norm", {x, weight, bias});
  const DType type = op.common_type(std::vector{x, weight, bias});
  const Value wide = cast(op.float_tensor(x), f32);
  const std::vector<int> axes = norm_axes(op, wide, weight);
  const Value centred = wide - mean(wide, axes, keepdims);
  const Value scale = rsqrt(mean(centred * centred, axes, keepdims) + eps);
  return cast(centred * scale * widened(weight) + widened(bias), type);
}

Value rms_norm(const Operand& x, const Operand& weight, double eps) {
  const Op op("rms_norm", {x, weight});
  const DType type = op.common_type(std::vector{x, weight});
  const Value wide = cast(op.float_tensor(x), f32);
  const Value scale = rsqrt(mean(wide * wide, norm_axes(op, wide, weight), keepdims) + eps);
  return cast(wide * scale * widened(weight), type);
}

Value sigmoid(const Operand& x) {
  const Op op("sigmoid", {x});
  return 1 / (1 + exp(-op.float_tensor(x)));
}

Value gelu(const Operand& x, bool approximate) {
  const Op op("gelu", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  if (!approximate) {
    return cast(wide * (erf(wide * (1 / std::numbers::sqrt2)) * 0.5 + 0.5), value.dtype());
  }
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and doesn't cancel for negative u.
  const double slope = -2 * std::sqrt(2 / std::numbers::pi);
  return cast(wide / (1 + exp(wide * (wide * wide * (slope * 0.044715) + slope))), value.dtype());
}

Value silu(const Operand& x) {
  const Op op("silu", {x});
  const Value value = op.float_tensor(x);
  return value / (1 + exp(-value));
}

Value relu(const Operand& x) {
  const Op op("relu", {x});
  return maximum(x, 0);
}

Value attention(const Operand& q, const Operand& k, const Operand& v,
                const AttentionOptions& options) {
  const Op op("attention", {q, k, v});
  return attend(op, {q, k, v}, nullptr, options);
}

Value attention(const Operand& q, const Operand& k, const Operand& v, const Value& mask,
                const AttentionOptions& options) {
  const Op op("attention", {q, k, v, mask});
  return attend(op, {q, k, v}, &mask, options);
}

}  // namespace andon
