#include "tests/support/spellings.hpp"

#include <cmath>
#include <limits>

namespace andon::test {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value product(const Value& a, const Value& b, bool fold_batch, const GemmOptions& options = {}) {
  if (!fold_batch) return matmul(a, b, options);
  Shape shape = a.shape();
  Size batch = 1;
  for (int axis = 0; axis < a.rank() - 2; ++axis) batch = batch * a.size(axis);
  const auto fold = [&](const Value& x) { return reshape(x, {batch, x.size(-2), x.size(-1)}); };
  shape.back() = b.size(-1);
  return reshape(matmul(fold(a), fold(b), options), shape);
}

Value transposed_if(bool transposes, const Value& x) {
  if (!transposes) return x;
  return transpose(x.rank() == 1 ? reshape(x, {1, x.size(0)}) : x);
}

/// With a column for each query if `keys_first`.
Value scaled_scores(Value q, Value k, const Spelling& spelling) {
  const DType dtype = q.dtype();
  const double scale = 1 / std::sqrt(static_cast<double>(q.size(-1).value()));
  if (spelling.casts == Casts::wide_operands) {
    q = cast(q, f32);
    k = cast(k, f32);
  }
  if (spelling.scaling == Scaling::query) q = q * scale;
  if (spelling.scaling == Scaling::key) k = k * scale;
  if (spelling.scaling == Scaling::key_divided) k = k / (1 / scale);
  if (spelling.keys_first) std::swap(q, k);
  k = transpose(k);
  if (spelling.scaling == Scaling::both) {
    q = q * std::sqrt(scale);
    k = k * std::sqrt(scale);
  }
  GemmOptions options{.alpha = spelling.scaling == Scaling::alpha ? scale : 1};
  if (spelling.casts == Casts::wide_product) options.dtype = f32;
  Value scores = product(q, k, spelling.fold_batch, options);
  if (spelling.scaling == Scaling::scores) scores = scores * scale;
  if (spelling.scaling == Scaling::divided) scores = scores / (1 / scale);
  if (spelling.casts == Casts::wide_product) scores = cast(scores, dtype);
  return spelling.cap == 0 ? scores : tanh(scores / spelling.cap) * spelling.cap;
}

Value hide(Graph& graph, Value scores, const Spelling& spelling) {
  const bool columns = spelling.masks_columns;
  if (spelling.mask.defined()) {
    const Value mask = transposed_if(columns, spelling.mask);
    const bool adds_narrow = mask.dtype() != boolean && mask.dtype() != scores.dtype();
    scores = mask.dtype() == boolean ? where(mask, scores, kHidden)
                                     : scores + (adds_narrow ? cast(mask, scores.dtype()) : mask);
  }
  if (spelling.causal == Causal::no) return scores;
  const Size queries = scores.size(columns ? -1 : -2);
  const Value query = reshape(graph.arange(queries), {queries, 1});
  const Value visible = transposed_if(
      columns, graph.arange(scores.size(columns ? -2 : -1)) <= query + spelling.offset);
  if (spelling.causal == Causal::by_where) return where(visible, scores, kHidden);
  return scores + where(visible, graph.scalar(0, scores.dtype()), kHidden);
}

}  // namespace

Spelling random_spelling(Random& random) {
  return {
      .form = static_cast<Form>(random.integer(0, kForms - 1)),
      .scaling = static_cast<Scaling>(random.integer(0, kScalings - 1)),
      .causal = random.pick({Causal::no, Causal::no, Causal::by_where, Causal::by_adding}),
      .fold_batch = random.chance(0.2),
      .casts = random.pick({Casts::none, Casts::none, Casts::wide_product, Casts::wide_operands}),
      .keys_first = random.chance(0.3),
      .masks_columns = random.chance(0.3),
      .softmax_of_columns = random.chance(0.3),
      .values_first = random.chance(0.3)};
}

Value spell_attention(Graph& graph, const Value& q, const Value& k, const Value& v,
                      const Spelling& spelling) {
  if (spelling.form == Form::op) {
    const AttentionOptions options{.causal = spelling.causal != Causal::no,
                                   .offset = spelling.offset};
    return spelling.mask.defined() ? attention(q, k, v, spelling.mask, options)
                                   : attention(q, k, v, options);
  }
  const bool columns = spelling.softmax_of_columns;
  const int axis = columns ? -2 : -1;
  Value scores = scaled_scores(q, k, spelling);
  scores =
      hide(graph, transposed_if(spelling.keys_first != spelling.masks_columns, scores), spelling);
  scores = transposed_if(spelling.masks_columns != columns, scores);
  const auto times_values = [&](Value weights) {
    if (weights.dtype() != v.dtype()) weights = cast(weights, v.dtype());
    weights = transposed_if(columns != spelling.values_first, weights);
    return spelling.values_first ? transpose(product(transpose(v), weights, spelling.fold_batch))
                                 : product(weights, v, spelling.fold_batch);
  };

  Value p;
  if (spelling.form == Form::four_passes || spelling.form == Form::divide_last) {
    const Value e = exp_sub(scores, max(scores, axis, keepdims));
    Value total = sum(e, axis, keepdims);
    if (spelling.form == Form::divide_last) {
      if (total.dtype() != v.dtype()) total = cast(total, v.dtype());
      return times_values(e) / transposed_if(columns, total);
    }
    p = normalize(e, total);
  } else {
    p = softmax(scores, axis);
  }
  if (spelling.form == Form::torch_zeroing) {
    p = where(logical_not(any(logical_not(eq(scores, kHidden)), axis, keepdims)), 0, p);
  }
  if (spelling.form == Form::onnx_zeroing) p = where(isnan(p), 0, p);
  return times_values(p);
}

Value split_heads(const Value& x, int heads) {
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2).value() / heads}),
                   {0, 2, 1, 3});
}

Value merge_heads(const Value& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value repeat_heads(const Value& x, int times) {
  const Value apart = reshape(x, {x.size(0), x.size(1), 1, x.size(2), x.size(3)});
  return reshape(broadcast_to(apart, {x.size(0), x.size(1), times, x.size(2), x.size(3)}),
                 {x.size(0), x.size(1) * times, x.size(2), x.size(3)});
}

}  // namespace andon::test
