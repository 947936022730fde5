// Activations, softmax and the norms. They are written in other ops, and no pass or backend knows
// their names. Most work in f32, so that their constants and intermediate values keep their range.
#include <cmath>
#include <numbers>

#include "ir/ops/registry.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Registration;
using ir::widened;

/// The maximum along `axis`. Unlike the public `max`, it allows an empty row.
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

}  // namespace

Value exp_sub(const Operand& x, const Operand& m) {
  const Op op("exp_sub", {x, m});
  return exp(x - m);
}
const Registration kExpSub(exp_sub, "exp_sub(a: Operand, b: Operand, /)", "exp(a - b).");

Value normalize(const Operand& e, const Operand& s) {
  const Op op("normalize", {e, s});
  return e / s;
}
const Registration kNormalize(normalize, "normalize(a: Operand, b: Operand, /)",
                              "a / b, as the last step of a softmax.");

Value softmax(const Operand& x, int axis) {
  const Op op("softmax", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  const Value e = exp_sub(wide, row_max(op, wide, axis));
  return cast(normalize(e, sum(e, axis, keepdims)), value.dtype());
}
const Registration kSoftmax(softmax, "softmax(x: Value, axis: int = -1)",
                            "exp(x) / sum(exp(x)) along `axis`, without overflow.");

Value log_softmax(const Operand& x, int axis) {
  const Op op("log_softmax", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  const Value shifted = wide - row_max(op, wide, axis);
  return cast(shifted - log(sum(exp(shifted), axis, keepdims)), value.dtype());
}
const Registration kLogSoftmax(log_softmax, "log_softmax(x: Value, axis: int = -1)",
                               "log(softmax(x)), without underflow.");

Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias, double eps) {
  const Op op("layer_norm", {x, weight, bias});
  const DType type = op.common_type(std::vector{x, weight, bias});
  const Value wide = cast(op.float_tensor(x), f32);
  const std::vector<int> axes = norm_axes(op, wide, weight);
  const Value centred = wide - mean(wide, axes, keepdims);
  const Value scale = rsqrt(mean(centred * centred, axes, keepdims) + eps);
  return cast(centred * scale * widened(weight) + widened(bias), type);
}
const Registration kLayerNorm(
    layer_norm, "layer_norm(x: Value, weight: Operand = 1, bias: Operand = 0, eps: float = 1e-5)",
    "(x - mean) / sqrt(variance + eps) * weight + bias. It covers as many last axes as `weight` "
    "has, or the last one if `weight` is a number.");

Value rms_norm(const Operand& x, const Operand& weight, double eps) {
  const Op op("rms_norm", {x, weight});
  const DType type = op.common_type(std::vector{x, weight});
  const Value wide = cast(op.float_tensor(x), f32);
  const Value scale = rsqrt(mean(wide * wide, norm_axes(op, wide, weight), keepdims) + eps);
  return cast(wide * scale * widened(weight), type);
}
const Registration kRmsNorm(
    rms_norm, "rms_norm(x: Value, weight: Operand = 1, eps: float = 1e-5)",
    "x / sqrt(mean(x * x) + eps) * weight. It covers as many last axes as `weight` has, or the "
    "last one if `weight` is a number.");

Value sigmoid(const Operand& x) {
  const Op op("sigmoid", {x});
  return 1 / (1 + exp(-op.float_tensor(x)));
}
const Registration kSigmoid(sigmoid, "sigmoid(x: Value, /)",
                            "1 / (1 + exp(-x)). Takes only floats.");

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
const Registration kGelu(gelu, "gelu(x: Value, approximate: bool = False)",
                         "The Gaussian error linear unit. `approximate` picks the tanh form.");

Value silu(const Operand& x) {
  const Op op("silu", {x});
  const Value value = op.float_tensor(x);
  return value / (1 + exp(-value));
}
const Registration kSilu(silu, "silu(x: Value, /)", "x * sigmoid(x).");

Value relu(const Operand& x) {
  const Op op("relu", {x});
  return maximum(x, 0);
}
const Registration kRelu(relu, "relu(x: Value, /)", "maximum(x, 0).");

Value softplus(const Operand& x) {
  const Op op("softplus", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  // softplus(x) = max(x, 0) + log(1 + e), where e = exp(-|x|). Adding 1 would lose a small e, so
  // the logarithm is the series of 2 atanh(s), with s = e / (e + 2), which is at most 1/3.
  const Value e = exp(-abs(wide));
  const Value s = e / (e + 2);
  const Value square = s * s;
  Value series = square * (2.0 / 13) + 2.0 / 11;
  for (const double power : {9, 7, 5, 3, 1}) series = series * square + 2 / power;
  return cast(maximum(wide, 0) + s * series, value.dtype());
}
const Registration kSoftplus(softplus, "softplus(x: Value, /)",
                             "log(1 + exp(x)), without overflow.");

Value clip(const Operand& x, const Operand& low, const Operand& high) {
  const Op op("clip", {x, low, high});
  const DType type = op.common_type(std::vector{x, low, high});
  return minimum(maximum(op.tensor(x, type), low), high);
}
const Registration kClip(clip, "clip(x: Value, low: Operand, high: Operand)",
                         "minimum(maximum(x, low), high). NaN propagates.");

}  // namespace andon
