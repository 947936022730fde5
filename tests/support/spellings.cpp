#include "tests/support/spellings.hpp"

#include <cmath>
#include <limits>

namespace andon::test {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value product(const Value& a, const Value& b, bool fold_batch) {
  if (!fold_batch) return matmul(a, b);
  Shape shape = a.shape();
  Size batch = 1;
  for (int axis = 0; axis < a.rank() - 2; ++axis) batch = batch * a.size(axis);
  const auto fold = [&](const Value& x) { return reshape(x, {batch, x.size(-2), x.size(-1)}); };
  shape.back() = b.size(-1);
  return reshape(matmul(fold(a), fold(b)), shape);
}

Value hide(Graph& graph, Value scores, const Spelling& spelling) {
  if (const Value& mask = spelling.mask; mask.defined()) {
    scores = mask.dtype() == boolean ? where(mask, scores, kHidden) : scores + mask;
  }
  if (spelling.causal == Causal::no) return scores;
  const Value query = reshape(graph.arange(scores.size(-2)), {scores.size(-2), 1});
  const Value visible = graph.arange(scores.size(-1)) <= query + spelling.offset;
  if (spelling.causal == Causal::by_where) return where(visible, scores, kHidden);
  return scores + where(visible, graph.scalar(0, scores.dtype()), kHidden);
}

}  // namespace

Value spell_attention(Graph& graph, Value q, Value k, const Value& v, const Spelling& spelling) {
  if (spelling.form == Form::op) {
    const AttentionOptions options{.causal = spelling.causal != Causal::no,
                                   .offset = spelling.offset};
    return spelling.mask.defined() ? attention(q, k, v, spelling.mask, options)
                                   : attention(q, k, v, options);
  }
  const double scale = 1 / std::sqrt(static_cast<double>(q.size(-1).value()));
  if (spelling.scaling == Scaling::query) q = q * scale;
  if (spelling.scaling == Scaling::key) k = k * scale;
  k = transpose(k);
  if (spelling.scaling == Scaling::both) {
    q = q * std::sqrt(scale);
    k = k * std::sqrt(scale);
  }
  Value scores = product(q, k, spelling.fold_batch);
  if (spelling.scaling == Scaling::scores) scores = scores * scale;
  if (spelling.scaling == Scaling::divided) scores = scores / (1 / scale);
  if (spelling.cap != 0) scores = tanh(scores / spelling.cap) * spelling.cap;
  scores = hide(graph, scores, spelling);

  Value p;
  if (spelling.form == Form::four_passes || spelling.form == Form::divide_last) {
    const Value e = exp_sub(scores, max(scores, -1, keepdims));
    const Value total = sum(e, -1, keepdims);
    if (spelling.form == Form::divide_last) return product(e, v, spelling.fold_batch) / total;
    p = normalize(e, total);
  } else {
    p = softmax(scores);
  }
  if (spelling.form == Form::torch_zeroing) {
    p = where(logical_not(any(logical_not(eq(scores, kHidden)), -1, keepdims)), 0, p);
  }
  if (spelling.form == Form::onnx_zeroing) p = where(isnan(p), 0, p);
  return product(p, v, spelling.fold_batch);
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
