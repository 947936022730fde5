// The ops. They broadcast, and are named, as in NumPy. Mixed tensor types are an error.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "andon/graph.hpp"

namespace andon {

// Arithmetic. `div` is for floats; `floor_div` and `mod` round toward -Inf, and give 0 for an
// integer divisor of 0. Integers wrap. `maximum` and `minimum` propagate NaN.
Value add(const Operand& a, const Operand& b);
Value sub(const Operand& a, const Operand& b);
Value mul(const Operand& a, const Operand& b);
Value div(const Operand& a, const Operand& b);
Value floor_div(const Operand& a, const Operand& b);
Value mod(const Operand& a, const Operand& b);
Value pow(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value neg(const Operand& x);
Value abs(const Operand& x);
Value floor(const Operand& x);
Value ceil(const Operand& x);
Value trunc(const Operand& x);
/// To the nearest integer, halves to even.
Value round(const Operand& x);
Value bitwise_and(const Operand& a, const Operand& b);
Value bitwise_or(const Operand& a, const Operand& b);
Value bitwise_xor(const Operand& a, const Operand& b);
/// `shift_right` keeps the sign of a signed type. A count that is negative, or the type's width or
/// more, shifts every bit out.
Value shift_left(const Operand& a, const Operand& b);
Value shift_right(const Operand& a, const Operand& b);

Value exp(const Operand& x);
Value log(const Operand& x);
Value sqrt(const Operand& x);
Value rsqrt(const Operand& x);
Value tanh(const Operand& x);
Value erf(const Operand& x);
Value sigmoid(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);

Value eq(const Operand& a, const Operand& b);
Value ne(const Operand& a, const Operand& b);
Value lt(const Operand& a, const Operand& b);
Value le(const Operand& a, const Operand& b);
Value gt(const Operand& a, const Operand& b);
Value ge(const Operand& a, const Operand& b);
Value logical_and(const Operand& a, const Operand& b);
Value logical_or(const Operand& a, const Operand& b);
Value logical_not(const Operand& x);
Value isnan(const Operand& x);
Value isinf(const Operand& x);
Value where(const Operand& condition, const Operand& a, const Operand& b);
/// A float becomes an integer by truncation. It saturates, and NaN becomes 0.
Value cast(const Operand& x, DType dtype);
/// The same bytes read as another type, as NumPy's `view`. Where the types differ in size, the last
/// axis grows or shrinks. It takes neither bools nor 16-bit floats.
Value bitcast(const Operand& x, DType dtype);

inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Value operator-(const Operand& x) { return neg(x); }
inline Value operator<(const Value& a, const Operand& b) { return lt({a, b.where}, b); }
inline Value operator<=(const Value& a, const Operand& b) { return le({a, b.where}, b); }
inline Value operator>(const Value& a, const Operand& b) { return gt({a, b.where}, b); }
inline Value operator>=(const Value& a, const Operand& b) { return ge({a, b.where}, b); }

/// The axes of a reduction: one, several, or by default all. Negative axes count from the end.
struct Axes {
  Axes() = default;
  Axes(int axis) : list(std::vector{axis}) {}
  Axes(std::initializer_list<int> axes) : list(std::vector(axes)) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  /// `keepdims` in the place of the axes, as in `sum(x, keepdims)`: all axes, which are kept.
  template <std::same_as<bool> Keep>
  Axes(Keep keep_all) : keep(keep_all) {}

  std::optional<std::vector<int>> list;
  bool keep = false;
};
/// The same for an op that takes one axis at most.
struct OptionalAxis {
  OptionalAxis() = default;
  OptionalAxis(std::nullopt_t /*none*/) {}
  OptionalAxis(int one) : axis(one) {}
  template <std::integral T>
  OptionalAxis(std::optional<T> one) : axis(one) {}
  template <std::same_as<bool> Keep>
  OptionalAxis(Keep keep_all) : keep(keep_all) {}

  std::optional<int> axis;
  bool keep = false;
};
inline const Axes all_axes;
inline constexpr bool keepdims = true;

/// The sum of a bool tensor is an i64 count. That of i8 or u8 is i64 too.
Value sum(const Operand& x, const Axes& axes = {}, bool keep = false);
/// `max`, `min` and `argmax` of an empty axis are errors.
Value max(const Operand& x, const Axes& axes = {}, bool keep = false);
Value min(const Operand& x, const Axes& axes = {}, bool keep = false);
Value mean(const Operand& x, const Axes& axes = {}, bool keep = false);
Value any(const Operand& x, const Axes& axes = {}, bool keep = false);
Value all(const Operand& x, const Axes& axes = {}, bool keep = false);
/// The first index of the largest element, as i64. With no axis, `x` is flattened.
Value argmax(const Operand& x, OptionalAxis axis = {}, bool keep = false);
Value argmin(const Operand& x, OptionalAxis axis = {}, bool keep = false);
/// The sum of squared deviations from the mean, divided by the count less `ddof`.
Value var(const Operand& x, const Axes& axes = {}, bool keep = false, std::int64_t ddof = 0);
Value cumsum(const Operand& x, std::optional<int> axis = {});

struct GemmOptions {
  double alpha = 1;
  double beta = 1;               ///< With 0, `c` is not read.
  std::optional<DType> dtype{};  ///< The result's type; by default that of the operands.
};
/// alpha * a @ b, batched over the leading axes. An operand of rank 1 is a vector.
Value matmul(const Operand& a, const Operand& b, const GemmOptions& options = {});
/// alpha * a @ b + beta * c.
Value gemm(const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options = {});
/// As NumPy's: `einsum("bij,bjk->bik", {a, b})`. The operands are multiplied from left to right.
Value einsum(std::string_view equation, const std::vector<Operand>& operands);

/// With no `axes`, swaps the last two.
Value transpose(const Operand& x, const std::vector<int>& axes = {});
/// One size may be -1, for whatever is left.
Value reshape(const Operand& x, const Shape& shape);
Value broadcast_to(const Operand& x, const Shape& shape);
/// x[start:stop:step] along `axis`. Bounds are clamped, and negative constants count from the end.
Value slice(const Operand& x, int axis, const std::optional<Size>& start,
            const std::optional<Size>& stop = {}, std::int64_t step = 1);
/// Exactly `size` elements along `axis`, from `start` on. It is an error when they aren't there.
Value narrow(const Operand& x, int axis, const Size& start, const Size& size,
             std::int64_t step = 1);
Value concat(const std::vector<Operand>& parts, int axis = 0);
/// Joins parts of one shape along a new axis.
Value stack(const std::vector<Operand>& parts, int axis = 0);
/// Cuts `axis` into equal sections. It is an error when its size has none.
std::vector<Value> split(const Operand& x, int sections, int axis = 0);
/// The slices before, between and after `bounds`.
std::vector<Value> split_at(const Operand& x, const Shape& bounds, int axis = 0);
/// `x` with zeros above, or below, diagonal `k` of its last two axes. `k` is a size, or an integer
/// tensor of rank 0.
Value tril(const Operand& x, const Operand& k = 0);
Value triu(const Operand& x, const Operand& k = 0);

/// Whether a negative index counts from the end, or is out of range.
enum class NegativeIndex : std::uint8_t { wrap, error };
/// With no axis, `x` is flattened. An index out of range is an error when the graph runs.
Value take(const Operand& x, const Operand& indices, std::optional<int> axis = {},
           NegativeIndex negative = NegativeIndex::wrap);
Value take_along_axis(const Operand& x, const Operand& indices, int axis = -1,
                      NegativeIndex negative = NegativeIndex::wrap);
/// As NumPy's x[i, j]: the indices broadcast, and each picks along one of `axes`, by default the
/// first ones. Their shape takes the place of those axes if these are neighbours, else comes first.
Value take_nd(const Operand& x, const std::vector<Operand>& indices,
              const std::vector<int>& axes = {});

/// `x`, with `values` in place of its elements from `start` on along `axis`. `start` is a size, or
/// an integer tensor of rank 0. Like every op it gives a new value; see Graph::update.
Value update_slice(const Operand& x, const Operand& values, int axis, const Operand& start);
/// `x`, with `values` at `indices` along `axis`, as NumPy's put_along_axis. Of equal indices the
/// last wins. `scatter_add` adds the values in a fixed order, so every run gives the same bits.
Value scatter(const Operand& x, const Operand& indices, const Operand& values, int axis,
              NegativeIndex negative = NegativeIndex::wrap);
Value scatter_add(const Operand& x, const Operand& indices, const Operand& values, int axis,
                  NegativeIndex negative = NegativeIndex::wrap);

/// The i64 indices that sort `x`: stable, with NaN as the largest. `count` keeps the first few.
Value argsort(const Operand& x, int axis = -1, bool descending = false,
              const std::optional<Size>& count = {});
Value sort(const Operand& x, int axis = -1, bool descending = false);
/// The `k` largest elements, largest first. Their indices are `argsort(x, axis, true, k)`.
Value top_k(const Operand& x, const Size& k, int axis = -1);

/// f32 in [0, 1), from an i64 `seed` of rank 0. The same seed gives the same bits on every device.
Value random_uniform(const Operand& seed, const Shape& shape);
Value random_normal(const Operand& seed, const Shape& shape);

/// exp(x - m).
Value exp_sub(const Operand& x, const Operand& m);
/// e / s.
Value normalize(const Operand& e, const Operand& s);
Value softmax(const Operand& x, int axis = -1);
Value log_softmax(const Operand& x, int axis = -1);
/// The norms cover as many last axes as `weight` has, or the last one when it is a number.
Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias, double eps = 1e-5);
Value rms_norm(const Operand& x, const Operand& weight, double eps = 1e-5);
/// `approximate` picks the tanh form.
Value gelu(const Operand& x, bool approximate = false);
Value silu(const Operand& x);
Value relu(const Operand& x);
/// log(1 + exp(x)), without overflow.
Value softplus(const Operand& x);
/// minimum(maximum(x, low), high).
Value clip(const Operand& x, const Operand& low, const Operand& high);
/// log(sum(exp(x))), without overflow. A row that is empty or all -Inf gives -Inf.
Value logsumexp(const Operand& x, const Axes& axes = {}, bool keep = false);

struct AttentionOptions {
  std::optional<double> scale{};  ///< By default 1 / sqrt(depth).
  bool causal = false;            ///< Query i sees the keys up to i + offset.
  Size offset{};
};
/// softmax(scale * q @ transpose(k)) @ v. A row that sees no key gives zeros. When the heads of
/// `k` and `v` (the third axis from the end) divide those of `q`, each serves a group of them.
Value attention(const Operand& q, const Operand& k, const Operand& v,
                const AttentionOptions& options = {});
/// A float `mask` is added to the scores. A bool one is true where a key is visible.
Value attention(const Operand& q, const Operand& k, const Operand& v, const Value& mask,
                const AttentionOptions& options = {});

// Windows over images: x is [batch, channels, ...], with one to three spatial axes. A list of
// attributes has one entry for each of those axes, or one for all. A `padding` may also have two
// for each axis: before it, and after it.

struct ConvOptions {
  std::vector<int> stride{1};
  Shape padding{0};  ///< With zeros. A negative one crops.
  std::vector<int> dilation{1};
  int groups = 1;
  Shape output_padding{0};  ///< Only for `conv_transpose`: more results at the end of each axis.
};
/// Cross-correlation, as PyTorch's convolutions. `w` is [filters, channels / groups, ...].
Value conv(const Operand& x, const Operand& w, const ConvOptions& options = {});
Value conv(const Operand& x, const Operand& w, const Value& bias, const ConvOptions& options = {});
/// The gradient of `conv` with respect to x. `w` is [channels, filters / groups, ...].
Value conv_transpose(const Operand& x, const Operand& w, const ConvOptions& options = {});
Value conv_transpose(const Operand& x, const Operand& w, const Value& bias,
                     const ConvOptions& options = {});

struct PoolOptions {
  std::vector<int> stride{};  ///< By default the kernel's size.
  Shape padding{0};
  std::vector<int> dilation{1};
  bool ceil_mode = false;         ///< Keeps a last window that runs past the padding.
  bool count_include_pad = true;  ///< Only for `avg_pool`: the padding counts in the divisor.
};
Value max_pool(const Operand& x, const std::vector<int>& kernel_size,
               const PoolOptions& options = {});
Value avg_pool(const Operand& x, const std::vector<int>& kernel_size,
               const PoolOptions& options = {});
/// As PyTorch's Tensor.unfold: `axis` numbers windows of `size` elements that start `step` apart,
/// and a new last axis holds each one's elements. Nothing is copied.
Value unfold(const Operand& x, int axis, const Size& size, int step = 1);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };
/// `widths` has a pair, before and after, for the last axis, then for the one before it, and so on.
Value pad(const Operand& x, const Shape& widths, PadMode mode = PadMode::constant,
          double value = 0);

enum class ResizeMode : std::uint8_t { nearest, linear, cubic };
/// Gives the last axes these sizes, as PyTorch's `interpolate` does.
Value resize(const Operand& x, const Shape& size, ResizeMode mode = ResizeMode::nearest,
             bool align_corners = false);

/// Returns `x`, and checks all of it for NaN and both infinities in every guard mode but `off`.
Value guard(const Operand& x);

}  // namespace andon
