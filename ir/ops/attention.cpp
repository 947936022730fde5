// Attention, written in primitives like any other op. Fusion finds it again by its algebra.
#include <limits>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Registration;

constexpr double kInf = std::numeric_limits<double>::infinity();

/// For grouped-query attention: repeats each head of `x`, which is K or V, once for each of the
/// query heads that share it.
Value repeat_heads(const Op& op, const Value& x, const Value& q) {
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
  return op.reshaped(op.expand(op.reshaped(x, split), repeated), merged);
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
  const Value keys = repeat_heads(op, k, q);
  const Value values = repeat_heads(op, v, q);

  // Broadcast Q to the batch axes of V and the mask now. Broadcasting the scores later would put a
  // view between the two products.
  Shape shape = q.shape();
  for (const Value* other : {&values, mask}) {
    if (other == nullptr || other->rank() <= 2) continue;
    Shape batch = other->shape();
    batch.end()[-1] = batch.end()[-2] = 1;
    shape = op.broadcast_shape(shape, batch, "batches differ: " + op.show_pair(q, *other));
  }
  q = op.expand(q, shape);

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
  Value sees_no_key;
  if (options.causal) {
    const Value query = op.reshaped(positions(op, scores.size(-2)), {scores.size(-2), 1});
    // This is past any key, yet too small to overflow.
    constexpr std::int64_t kFar = std::int64_t{1} << 60;
    const Size offset =
        options.offset.is_constant() ? max(min(options.offset, kFar), -kFar) : options.offset;
    const Value last_key = query + offset;
    scores = where(le(positions(op, scores.size(-1)), last_key), scores, -kInf);
    if (!ir::provably_nonnegative(offset)) sees_no_key = lt(last_key, 0);
  }
  if (mask == nullptr) {
    // Positions alone say which rows are hidden. Any other row of -Inf is a fault, and gives NaN.
    const Value result = matmul(cast(softmax(scores), type), values);
    return sees_no_key.defined() ? where(sees_no_key, 0, result) : result;
  }
  // Finding the hidden rows in the mask would take a pass of its own, so they are found in the
  // scores. A guard catches a row that is -Inf for another reason: see masked_rows.hpp.
  const Value weights = where(eq(op.reduce(ir::Reduction::max, scores, {scores.rank() - 1}), -kInf),
                              0, softmax(scores));
  return matmul(cast(weights, type), values);
}

Value build_attention(const ir::Call& call) {
  const AttentionOptions options{call.find<double>("scale"), call.get<bool>("causal"),
                                 call.find<Size>("offset").value_or(0)};
  const std::span<const Operand> x = call.operands;
  return x.size() == 3 ? attention(x[0], x[1], x[2], options)
                       : attention(x[0], x[1], x[2], call.op.tensor(x[3]), options);
}

}  // namespace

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
const Registration kAttention(
    build_attention,
    "attention(q: Value, k: Value, v: Value, mask: Value | None = None, *, scale: float | None = "
    "None, causal: bool = False, offset: Dimension | None = None)",
    "softmax(scale * q @ transpose(k)) @ v. Operands are `[..., heads, length, depth]`; `k` and "
    "`v` may have fewer heads. `scale` defaults to 1 / sqrt(depth). A float `mask` is added to the"
    " scores, and a bool one is true where a key is visible. With `causal`, query i sees the keys "
    "up to i + `offset`, which defaults to 0. A row that sees no key gives zeros.");

}  // namespace andon
