// Matrix products: matmul and gemm.
#include "ir/ops/registry.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::Op;
using ir::Registration;

Shape appended(Shape shape, std::initializer_list<Size> sizes) {
  shape.insert(shape.end(), sizes);
  return shape;
}

Shape batch_of(const Value& x) {
  Shape shape = x.shape();
  shape.resize(shape.size() < 2 ? 0 : shape.size() - 2);
  return shape;
}

/// a @ b in the type `result`, with NumPy's rules for vectors and batches.
Value product(const Op& op, const Value& a, const Value& b, DType result) {
  const std::string both = op.show_pair(a, b);
  if (a.rank() == 0 || b.rank() == 0) op.fail("a scalar has no inner size: ", both);
  if (a.dtype() == boolean) op.fail("it takes numbers: ", both);
  const Size m = a.rank() > 1 ? a.size(-2) : 1;
  const Size n = b.rank() > 1 ? b.size(-1) : 1;
  const Size a_inner = a.size(-1);
  const Size b_inner = b.size(b.rank() > 1 ? -2 : -1);
  const bool looks_transposed = b.rank() > 1 && n == a_inner;
  op.require_equal(
      a_inner, b_inner,
      "inner sizes differ: " + both + (looks_transposed ? "; transpose the second?" : ""));
  const Size k = a_inner.is_constant() ? a_inner : b_inner;
  const Shape batch = op.broadcast_shape(batch_of(a), batch_of(b), "batches differ: " + both);
  const Value left = op.expand(a, appended(batch, {m, k}));
  const Value right =
      op.expand(b.rank() > 1 ? b : op.reshaped(b, {b_inner, 1}), appended(batch, {k, n}));

  Value full;
  if (is_float(a.dtype())) {
    full =
        op.add({.kind = ir::NodeKind::contract, .dtype = result, .shape = appended(batch, {m, n})},
               {left, right});
  } else {
    const Value rows = op.reshaped(cast(left, result), appended(batch, {m, k, 1}));
    const Value columns = op.reshaped(cast(right, result), appended(batch, {1, k, n}));
    full = cast(sum(rows * columns, -2), result);
  }
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(m);
  if (b.rank() > 1) shape.push_back(n);
  return op.reshaped(full, shape);
}

Value scaled(const Value& x, double factor) { return factor == 1 ? x : x * factor; }

Value scaled_sum(const Op& op, const Operand& a, const Operand& b, const Operand* c,
                 const GemmOptions& options) {
  const DType type = op.common_type(std::vector{a, b});
  const DType result = options.dtype.value_or(type);
  if (is_float(type) != is_float(result) || result == boolean) {
    op.fail("a product of ", type, " can't be of type ", result);
  }
  const Value left = op.tensor(a, type);
  const Value right = op.tensor(b, type);
  if (c == nullptr && options.alpha == 1) return product(op, left, right, result);

  // alpha and beta keep f32's precision and range whatever the tensors' type.
  const DType wide = is_float(type) ? f32 : result;
  Value total = scaled(product(op, left, right, wide), options.alpha);
  if (c != nullptr) {
    const Value addend = op.tensor(*c, wide);
    if (std::holds_alternative<Value>(c->what) && addend.dtype() != type &&
        addend.dtype() != result) {
      op.fail("types differ: ", op.show_pair(left, addend), "; cast one of them");
    }
    const Value spread = broadcast_to(addend, total.shape());
    if (options.beta != 0) total = total + scaled(cast(spread, wide), options.beta);
  }
  return cast(total, result);
}

}  // namespace

Value matmul(const Operand& a, const Operand& b, const GemmOptions& options) {
  const Op op("matmul", {a, b});
  return scaled_sum(op, a, b, nullptr, options);
}
const Registration kMatmul(
    [](const Call& call) {
      return matmul(call.operands[0], call.operands[1],
                    {.alpha = call.get<double>("alpha"), .dtype = call.find<DType>("dtype")});
    },
    "matmul(a: Value, b: Value, *, alpha: float = 1.0, dtype: DType | None = None)",
    "alpha * a @ b, batched over the leading axes. An operand of rank 1 is a vector. `dtype` is "
    "the result's, and defaults to that of `a`.");

Value gemm(const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  const Op op("gemm", {a, b, c});
  return scaled_sum(op, a, b, &c, options);
}
const Registration kGemm(
    [](const Call& call) {
      return gemm(call.operands[0], call.operands[1], call.operands[2],
                  {call.get<double>("alpha"), call.get<double>("beta"), call.find<DType>("dtype")});
    },
    "gemm(a: Value, b: Value, c: Operand, *, alpha: float = 1.0, beta: float = 1.0, dtype: DType |"
    " None = None)",
    "alpha * a @ b + beta * c, otherwise as `matmul`. With a `beta` of 0, `c` is not read.");

}  // namespace andon
