// The generator's steps for what a decoder uses: updates, scatters, sorts and products of one row.
#include <algorithm>
#include <array>

#include "tests/random/builder.hpp"

namespace andon::test {
namespace {

/// The error bounds of a sort compare every pair of a line's elements.
constexpr std::int64_t kLongestSortedLine = 300;

Value shifted_bits(Builder& b, const Value& any) {
  const Value x = is_integer(any.dtype()) ? any : b.leaf(any.shape(), b.pick({i32, i64, i8, u8}));
  Operand count = b.pick({x.dtype() == u8 ? 255 : -1, 0, 1, 5, 8, 31, 32, 63, 64});
  if (b.chance(0.6)) count = b.beside(x, x.dtype());
  return b.chance(0.5) ? shift_left(x, count) : shift_right(x, count);
}

Value with_noise(Builder& b, const Value& x) {
  const Value seed = b.leaf({}, i64);
  return cast(x, f32) + (b.chance(0.7) ? random_uniform : random_normal)(seed, x.shape());
}

Value sorted_lines(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  const std::int64_t length = b.value(x.size(axis));
  if (length > kLongestSortedLine) return {};
  const bool descending = b.chance(0.5);
  const Size count = b.chance(0.3) ? floor_div(x.size(axis), 2) : Size(b.integer(0, length));
  if (b.chance(0.25)) return sort(x, axis, descending);
  if (b.chance(0.3)) return top_k(x, count, axis);
  const Value order =
      b.chance(0.5) ? argsort(x, axis, descending) : argsort(x, axis, descending, count);
  return b.chance(0.7) ? order : take_along_axis(b.shaped(x.shape(), x.dtype()), order, axis);
}

/// `x` with `values` in it, as a slice or scattered. `values` is at most as long along `axis`.
Value with_values(Builder& b, const Value& x, const Value& values, int axis) {
  const std::int64_t length = b.value(x.size(axis));
  const Size room = x.size(axis) - values.size(axis);
  const std::int64_t start = b.integer(0, b.value(room));
  if (length == 0 || b.chance(0.45)) {
    return update_slice(x, values, axis, b.pick<Size>({start, start, room, floor_div(room, 2)}));
  }
  const DType dtype = b.pick({i32, i64});
  if (b.chance(0.25)) {
    return update_slice(x, values, axis,
                        b.leaf({}, Tensor::full(dtype, {}, static_cast<double>(start))));
  }
  if (length <= kLongestSortedLine && b.chance(0.1)) {
    return scatter(x, argsort(b.shaped(x.shape(), dtype), axis, true, values.size(axis)), values,
                   axis);
  }
  Shape shape = values.shape();
  for (Size& size : shape) size = b.chance(0.2) ? Size(1) : size;
  shape[axis] = values.size(axis);
  const auto reach = static_cast<double>(length);
  const Value indices =
      b.chance(0.25)
          ? mod(b.shaped(shape, dtype), x.size(axis))
          : b.leaf(shape, random_tensor(dtype, b.dims(shape), b.bits(), -reach, reach - 1));
  const bool adds = x.dtype() != boolean && b.chance(0.4);
  return adds ? scatter_add(x, indices, values, axis) : scatter(x, indices, values, axis);
}

Value partly_replaced(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  Shape shape = x.shape();
  shape[axis] = b.size(b.value(shape[axis]));
  if (b.value(shape[axis]) > b.value(x.size(axis))) return {};
  return with_values(b, x, b.shaped(shape, x.dtype()), axis);
}

/// Replaces the whole of a new input by `x`, by a mix with its old value, or by another new input.
Value whole_update(Builder& b, const Value& x) {
  const Value old = b.state(x.shape(), x.dtype());
  if (b.chance(0.2)) {
    const Value other = b.state(x.shape(), x.dtype());
    b.graph().update(old, other);
    b.graph().update(other, b.chance(0.5) ? old : x);
    return other;
  }
  Value mixed = x;
  if (x.dtype() != boolean && b.chance(0.7)) mixed = old - x;
  if (x.rank() > 0 && b.chance(0.2)) mixed = slice(old, b.axis_of(x), {}, {}, -1);
  b.graph().update(old, mixed);
  return b.chance(0.5) ? old : mixed;
}

/// Writes `x` into a new, longer input, and perhaps more after it. Later steps may read the input's
/// old value, the new one, or one in between.
Value partial_update(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  Shape shape = x.shape();
  if (b.chance(0.85)) shape[axis] = shape[axis] + b.size(12);
  if (!b.fits(shape)) return {};
  const Value old = b.state(shape, x.dtype());
  if (b.chance(0.15)) b.keep(old);
  // Values that are computed from the old ones, as a counter's are.
  const bool reads_old = x.dtype() != boolean && b.chance(0.15);
  Value next = with_values(b, old, reads_old ? x + slice(old, axis, 0, x.size(axis)) : x, axis);
  for (int more = b.pick({0, 0, 0, 1, 1, 2}); more > 0; --more) {
    if (b.chance(0.2)) b.keep(next);
    if (const Value again = partly_replaced(b, next); again.defined()) next = again;
  }
  b.graph().update(old, next);
  if (b.chance(0.25)) return x;
  return b.chance(0.5) ? next : slice(next, axis, 0, x.size(axis));
}

/// A row of one of the lengths that the matvec skeleton takes, with some of the elements of `x`.
Value single_row(Builder& b, const Value& x) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : b.float_type();
  const Size rows = b.chance(0.4) ? b.named_size(1) : Size(1);
  const Dims extents = b.dims(x.shape());
  const std::int64_t count = b.elements(x.shape());
  const bool flattens = std::ranges::all_of(x.shape(), &Size::is_constant) &&
                        std::ranges::count(extents, 0) == 0 && count >= 16 && count <= 300;
  if (flattens) return broadcast_to(reshape(cast(x, dtype), {1, count}), {rows, count});
  return b.shaped({rows, b.pick({16, 17, 32, 48, 65, 128})}, dtype);
}

Value times_matrix(Builder& b, const Value& row, const Size& columns) {
  const Shape shape{columns, row.size(-1)};
  const Value matrix =
      b.leaf(shape, random_tensor(row.dtype(), b.dims(shape), b.bits(), -0.2, 0.2));
  const Value product = matmul(row, transpose(matrix));
  return b.chance(0.25) ? product + b.shaped({columns}, row.dtype()) : product;
}

Value rotated_heads(Builder& b, const Value& x) {
  const std::int64_t depth = b.pick({4, 8});
  const Value heads = reshape(x, {x.size(0), floor_div(x.size(1), depth), depth});
  const Value turned = concat({-slice(heads, -1, depth / 2), slice(heads, -1, 0, depth / 2)}, -1);
  const Value cosines = b.leaf({depth}, x.dtype());
  return heads * cosines + turned * b.leaf({depth}, x.dtype());
}

/// Products that share one row, with the norms, gates, rotations and caches that fuse with them.
Value one_row_products(Builder& b, const Value& x) {
  const Value input = single_row(b, x);
  const Size depth = input.size(-1);
  Value row = input;
  if (b.chance(0.6)) {
    const Value scale = b.shaped({depth}, row.dtype());
    row = b.chance(0.6) ? rms_norm(row, scale) : layer_norm(row, scale, 0);
    if (b.chance(0.15)) b.keep(row);
  }
  Value result;
  for (int products = b.pick({1, 1, 2, 3}); products > 0; --products) {
    if (result.defined()) b.keep(result);
    const std::int64_t columns = b.pick({16, 24, 32, 40, 64});
    const bool is_residual = b.chance(0.2);
    result = times_matrix(b, row, is_residual ? depth : Size(columns));
    if (b.chance(0.1)) b.keep(result);
    if (is_residual) {
      result = result + input;
    } else if (b.chance(0.3)) {
      result = silu(result) * times_matrix(b, row, columns);
    } else if (b.chance(0.5)) {
      result = rotated_heads(b, result);
    } else if (b.chance(0.4)) {
      result = tanh(slice(result, 1, 0, columns / 2)) * slice(result, 1, columns / 2);
    }
    if (!b.chance(0.4)) continue;
    if (const Value cached = partial_update(b, result); cached.defined()) result = cached;
  }
  return result;
}

}  // namespace

std::span<const Step> decoding_steps() {
  static constexpr std::array<Step, 7> kDecodingSteps{{{shifted_bits, 3},
                                                       {with_noise, 2},
                                                       {sorted_lines, 12},
                                                       {partly_replaced, 14},
                                                       {whole_update, 6},
                                                       {partial_update, 25},
                                                       {one_row_products, 16}}};
  return kDecodingSteps;
}

}  // namespace andon::test
