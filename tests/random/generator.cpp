// The random graph generator. Each step adds ops to one earlier value, and returns an undefined
// Value if it does not apply to that value.
#include <algorithm>
#include <array>

#include "andon/op_table.hpp"
#include "tests/random/builder.hpp"
#include "tests/random/extremes.hpp"
#include "tests/support/spellings.hpp"

namespace andon::test {
namespace {

using Unary = Value (*)(const Operand&);
using Binary = Value (*)(const Operand&, const Operand&);

Value as_float(Builder& b, const Value& x) {
  return is_float(x.dtype()) ? x : cast(x, b.float_type());
}

Value as_number(Builder& b, const Value& x) {
  return x.dtype() != boolean ? x : cast(x, b.pick({i32, i64, f32}));
}

Operand second_operand(Builder& b, const Value& x) {
  const bool is_byte = ir::is_narrow_integer(x.dtype());
  if (x.rank() > 0 && !is_byte && b.chance(0.04)) return x.size(b.axis_of(x));
  if (b.chance(0.75)) return b.beside(x, x.dtype());
  if (is_integer(x.dtype())) return b.integer(x.dtype() == u8 ? 0 : -3, 5);
  return b.pick({0.0, 1.0, -1.0, 2.0, 0.5, 0.3, -1.7, 3.0});
}

Value unary(Builder& b, const Value& x) {
  if (x.dtype() == boolean) return logical_not(x);
  if (is_integer(x.dtype())) return b.pick<Unary>({neg, abs, relu})(x);
  if (b.chance(0.1)) return gelu(x, b.chance(0.5));
  if (b.chance(0.15)) return b.pick<Unary>({log, sqrt, rsqrt})(abs(x) + 0.5);
  return b.pick<Unary>({neg, abs, relu, exp, exp, tanh, erf, sigmoid, silu, sin, cos, floor, ceil,
                        trunc, round, log, sqrt, rsqrt, guard})(x);
}

Value binary(Builder& b, const Value& x) {
  if (x.dtype() == boolean) {
    const Binary op = b.pick<Binary>({logical_and, logical_or, eq, ne});
    return op(x, b.beside(x, boolean));
  }
  Binary op = b.pick<Binary>({add, add, add, sub, sub, mul, mul, mul, maximum, minimum});
  if (b.chance(0.2)) {
    op = is_float(x.dtype()) ? b.pick<Binary>({div, div, div, div, exp_sub, pow, floor_div, mod})
                             : b.pick<Binary>({floor_div, floor_div, mod, mod, pow, bitwise_and,
                                               bitwise_or, bitwise_xor});
  }
  const Operand y = second_operand(b, x);
  return b.chance(0.7) ? op(x, y) : op(y, x);
}

Value test_of(Builder& b, const Value& x) {
  if (x.dtype() == boolean) return x;
  if (is_float(x.dtype()) && b.chance(0.1)) return b.pick<Unary>({isnan, isinf})(x);
  const Binary op = b.pick<Binary>({lt, le, gt, ge, eq, ne});
  return op(x, second_operand(b, x));
}

Value select(Builder& b, const Value& x) {
  const Value condition = test_of(b, b.chance(0.5) ? x : b.beside(x, b.any_type()));
  const Operand y = x.dtype() == boolean ? b.beside(x, boolean) : second_operand(b, x);
  return b.chance(0.5) ? where(condition, x, y) : where(condition, y, x);
}

Value convert(Builder& b, const Value& x) {
  if (is_integer(x.dtype()) && b.chance(0.3)) {
    const DType to = b.pick({f32, i32, i64, i8, u8});
    const int parts = std::max(size_of(to) / size_of(x.dtype()), 1);
    if (x.rank() > 0 && floor_div(x.size(-1), parts) * parts == x.size(-1)) return bitcast(x, to);
  }
  if (x.dtype() == f32 && b.chance(0.05)) return bitcast(x, i32);
  return cast(x, b.pick({f32, f32, f16, bf16, i32, i64, i8, u8, boolean}));
}

Value permute(Builder& b, const Value& x) {
  return x.rank() < 2 ? Value() : transpose(x, b.permutation(x.rank()));
}

Value regroup(Builder& b, const Value& x) {
  Shape shape = x.shape();
  for (int changes = b.pick({1, 1, 2, 3, 5}); changes > 0; --changes) {
    if (shape.empty() || b.chance(0.1)) {
      shape.insert(shape.begin() + b.integer(0, std::ssize(shape)), 1);
      continue;
    }
    const auto at = shape.begin() + b.integer(0, std::ssize(shape) - 1);
    std::vector<std::int64_t> divisors;
    for (const std::int64_t divisor : {2, 3, 4, 5, 7, 8, 16, 32}) {
      if (floor_div(*at, divisor) * divisor == *at && *at != divisor) divisors.push_back(divisor);
    }
    if (!divisors.empty() && b.chance(0.55)) {
      const std::int64_t divisor = b.pick(divisors);
      *at = floor_div(*at, divisor);
      shape.insert(at + b.integer(0, 1), divisor);
    } else if (at != shape.begin()) {
      at[-1] = at[-1] * *at;
      shape.erase(at);
    }
  }
  if (shape.size() > 1 && b.chance(0.1)) std::ranges::reverse(shape);
  return reshape(x, shape);
}

Value cut(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  const std::int64_t length = b.value(x.size(axis));
  const std::int64_t step = b.pick({1, 1, 1, 1, 2, 3, -1, -1, -2});
  const auto end = [&](std::int64_t low, std::int64_t high) -> std::optional<Size> {
    if (b.chance(0.35)) return std::nullopt;
    if (b.chance(0.1)) return floor_div(x.size(axis), 2);
    const std::int64_t at = b.integer(low, high);
    return at < length && b.chance(0.3) ? at - length : at;
  };
  const std::optional<Size> front = end(0, length / 2);
  const std::optional<Size> back = end(length / 2 + 1, length + 2);
  return step > 0 ? slice(x, axis, front, back, step) : slice(x, axis, back, front, step);
}

Value repeat(Builder& b, const Value& x) {
  Shape thin = x.shape();
  const std::int64_t axis = b.integer(0, x.rank());
  thin.insert(thin.begin() + axis, 1);
  Shape wide = thin;
  wide[axis] = b.size(8);
  return broadcast_to(reshape(x, thin), wide);
}

Value join(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  if (x.dtype() != boolean && b.chance(0.2)) {
    const Size half = floor_div(x.size(axis), 2);
    return concat({-slice(x, axis, half), slice(x, axis, 0, half)}, axis);
  }
  std::vector<Operand> parts{x};
  for (int more = b.pick({1, 1, 1, 2, 4}); more > 0; --more) {
    Shape shape = x.shape();
    if (b.chance(0.6)) shape[axis] = b.size(b.value(shape[axis]) + 4);
    const Value part = b.shaped(shape, x.dtype());
    parts.insert(parts.begin() + b.integer(0, std::ssize(parts)), part);
  }
  return concat(parts, axis);
}

Value gather(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  const auto length = static_cast<double>(b.value(x.size(axis)));
  if (length == 0) return {};
  const bool along = b.chance(0.35);
  Shape shape = along ? x.shape() : Shape(b.pick({0, 1, 1, 1, 2}));
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (!along || i == axis) shape[i] = b.size(static_cast<std::int64_t>(length) + 4);
  }
  if (!b.fits(shape)) return {};
  const DType dtype = b.pick({i32, i64});
  const Value indices =
      b.chance(0.3)
          ? mod(b.shaped(shape, dtype), x.size(axis))
          : b.leaf(shape, random_tensor(dtype, b.dims(shape), b.bits(), -length, length - 1));
  return along ? take_along_axis(x, indices, axis) : take(x, indices, axis);
}

Value reduction(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  std::vector<int> axes = b.permutation(x.rank());
  axes.resize(b.chance(0.7) ? 1 : b.integer(1, x.rank()));
  const bool empty = std::ranges::any_of(axes, [&](int i) { return b.value(x.size(i)) == 0; });
  const bool keep = b.chance(0.5);
  if (x.dtype() == boolean) return b.pick({any, all, sum})(x, axes, keep);
  if (empty && keep && axes.size() == 1) {
    const char* op = axes[0] % 2 == 0 ? "max_or_lowest" : "min_or_highest";
    return andon::apply(b.graph(), op, std::vector<Operand>{x},
                        Attributes{{"axis", Size(axes[0])}});
  }
  if (empty) return sum(x, axes, keep);
  if (b.chance(0.15)) return argmax(x, axes[0], keep);
  if (is_float(x.dtype()) && b.chance(0.2)) return mean(x, axes, keep);
  using Reduce = Value (*)(const Operand&, const Axes&, bool);
  const Reduce op = b.pick<Reduce>({sum, sum, max, min});
  if (b.chance(0.6)) return op(x, axes, keep);
  return b.pick<Binary>({sub, mul, maximum})(x, cast(op(x, axes, keepdims), x.dtype()));
}

Value scan(Builder& b, const Value& x) {
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  return cumsum(as_number(b, x), axis);
}

Value row_program(Builder& b, const Value& any) {
  if (any.rank() == 0) return {};
  const Value x = as_float(b, any);
  const int axis = b.chance(0.6) ? x.rank() - 1 : b.axis_of(x);
  switch (b.integer(0, 4)) {
    case 0: return softmax(x, axis);
    case 1: return log_softmax(x, axis);
    case 2: return rms_norm(x, b.shaped({x.size(-1)}, x.dtype()));
    case 3: {
      const Value weight = b.shaped({x.size(-1)}, x.dtype());
      return layer_norm(x, weight, b.shaped({x.size(-1)}, x.dtype()));
    }
    default: {
      if (b.value(x.size(axis)) == 0) return {};
      const Value top = max(x, axis, keepdims);
      const Value e = exp_sub(x, top);
      if (b.chance(0.5)) return log(sum(e, axis, keepdims)) + top;
      return sum(e * b.beside(x, x.dtype()), axis) / sum(e, axis);
    }
  }
}

Value product(Builder& b, const Value& any) {
  if (any.rank() == 0) return {};
  const Value x = as_float(b, any);
  const bool left = x.rank() == 1 || b.chance(0.75);
  const Size depth = x.size(left ? -1 : -2);
  Shape shape = x.shape();
  shape.resize(b.chance(0.5) ? std::max(x.rank() - 2, 0) : 0);
  for (Size& size : shape) size = b.chance(0.2) ? Size(1) : size;
  shape.push_back(depth);
  if (shape.size() > 1 || b.chance(0.9)) {
    const Size width = b.size(2 * b.value(depth) + 30);
    shape.insert(left ? shape.end() : shape.end() - 1, width);
  }
  if (!b.fits(shape)) return {};
  const Value y = b.shaped(shape, x.dtype());
  GemmOptions options{.alpha = b.pick({1.0, 1.0, 1.0, 0.25})};
  if (b.chance(0.15)) options.dtype = b.pick({f32, f16, bf16});
  return left ? matmul(x, y, options) : matmul(y, x, options);
}

/// The operands hold no NaNs, since a NaN in a masked key or value may or may not reach the result.
Value attend(Builder& b, const Value& any) {
  if (any.rank() < 2 || !any.size(-1).is_constant() || b.value(any.size(-1)) == 0) return {};
  Value q = as_float(b, any);
  if (!b.is_benign(q)) return {};
  const bool splits = q.rank() == 3 && b.value(q.size(-1)) % 2 == 0 && b.chance(0.5);
  if (splits) q = split_heads(q, 2);
  Spelling spelling = random_spelling(b);
  spelling.cap = b.pick({0.0, 0.0, 0.0, 5.0});
  const Size keys = b.chance(0.4) ? q.size(-2) : b.size(300);
  const Size value_depth = b.chance(0.7) ? q.size(-1) : b.size(64);
  if (b.value(keys) == 0) spelling.form = Form::op;
  spelling.offset = b.pick<Size>({0, 0, keys - q.size(-2), 2, -1});

  const bool groups = q.rank() == 4 && q.size(1).is_constant() && b.value(q.size(1)) % 2 == 0;
  const bool grouped = groups && b.chance(0.5);
  Shape scores = q.shape();
  scores.back() = keys;
  const auto memory = [&](const Size& depth) {
    Shape shape = scores;
    shape[shape.size() - 2] = keys;
    shape.back() = depth;
    if (grouped) shape[1] = floor_div(shape[1], 2);
    if (!b.fits(shape)) return Value();
    Value x = b.shaped(shape, q.dtype());
    if (!b.is_benign(x)) x = b.leaf(shape, q.dtype(), true);
    return grouped ? repeat_heads(x, 2) : x;
  };
  const Value k = memory(q.size(-1));
  const Value v = memory(value_depth);
  if (!k.defined() || !v.defined() || !b.fits(scores)) return {};

  if (b.chance(0.5)) {
    for (Size& size : scores) size = b.chance(0.3) ? Size(1) : size;
    spelling.mask = b.leaf(scores, b.chance(0.7) ? boolean : q.dtype(), true);
    if (spelling.mask.dtype() == boolean && b.chance(0.4)) {
      spelling.mask = where(spelling.mask, b.graph().scalar(0, q.dtype()), -kInf);
    }
  }
  const Value result = spell_attention(b.graph(), q, k, v, spelling);
  return splits ? merge_heads(result) : result;
}

/// An integer that is affine in the position along one axis, which the planner reasons about.
Value position(Builder& b, const Shape& shape, std::size_t axis, DType dtype) {
  Shape column(shape.size(), 1);
  column[axis] = shape[axis];
  Value index = reshape(b.graph().arange(shape[axis], dtype), column);
  if (b.chance(0.2)) index = index * b.pick({2, -1, 3});
  return b.chance(0.5) ? index + b.pick<Size>({1, -1, 3, -5, shape.back(), -shape[axis]}) : index;
}

/// A triangle, or a band, over the last two axes.
Value triangle(Builder& b, const Shape& shape) {
  const DType dtype = b.pick({i64, i64, i32});
  const auto half = [&] {
    const Value row = position(b, shape, shape.size() - 2, dtype);
    const Value column = position(b, shape, shape.size() - 1, dtype);
    const Value side = b.pick<Binary>({le, le, le, lt, gt, ge, ne})(column, row);
    return b.chance(0.2) ? logical_not(side) : side;
  };
  Value first = half();
  if (b.chance(0.7)) return first;
  const Value second = half();
  return b.pick<Binary>({logical_and, logical_or})(first, second);
}

Value by_position(Builder& b, const Value& x) {
  if (x.rank() >= 2 && b.chance(0.5)) {
    const Value mask = triangle(b, x.shape());
    return where(mask, x, b.beside(x, x.dtype()));
  }
  if (x.rank() == 0) return {};
  const int axis = b.axis_of(x);
  const Size length = x.size(axis);
  const Value steps = b.graph().arange(floor_div(length, 2), b.pick({i32, i64}));
  return take(x, b.pick({steps, steps * 2 + 1, Operand(length - 1) - steps, -1 - steps}), axis);
}

/// Attention with random departures from the pattern that fusion matches.
Value nearly_attend(Builder& b, const Value& from) {
  if (from.rank() < 2 || b.value(from.size(-1)) == 0 || b.value(from.size(-2)) == 0) return {};
  const Value q = as_float(b, from);
  if (!b.is_benign(q)) return {};
  Shape square = q.shape();
  square.back() = q.size(-2);
  if (!b.fits(square)) return {};
  const auto odd = [&] { return b.chance(0.1); };
  const auto row = [&](const Value& x) { return odd() ? transpose(x) : x; };
  const auto axis = [&] { return odd() ? -2 : -1; };

  const Value product = matmul(q, transpose(b.leaf(q.shape(), q.dtype(), true))) * 0.25;
  Value scores = odd() ? product * row(product) : row(product);
  if (b.chance(0.7)) {
    const Value mask = triangle(b, square);
    const double hidden = odd() ? -4 : -kInf;
    scores = b.chance(0.7) ? where(mask, scores, hidden) : where(mask, hidden, scores);
  }
  if (odd()) scores = scores * b.pick({2.0, -1.0});
  if (odd()) scores = b.pick<Unary>({tanh, relu})(scores);
  const Value shifted_by = odd() ? product : scores;
  const Value top = row(max(shifted_by, axis(), keepdims));
  const Value e = exp(scores - top);
  const Value summed = odd() ? e * e : e;
  const Value total = row(sum(summed, axis(), keepdims));
  Value p = b.chance(0.7) ? e / total : e * (1 / total);
  if (b.chance(0.7)) {
    const Value hidden = b.pick({eq(top, -kInf), all(eq(scores, -kInf), -1, keepdims), isnan(p),
                                 odd() ? isinf(scores) : ne(p, p)});
    p = where(hidden, odd() ? 1 : 0, p);
  }
  const Value v = b.leaf(q.shape(), q.dtype(), true);
  return b.chance(0.7) ? matmul(row(p), v) : matmul(transpose(v), odd() ? p : transpose(p));
}

/// One cheap integer op, of the kinds that compilers merge with their neighbours.
Value integer_op(Builder& b, const Value& x) {
  if (b.chance(0.35)) return b.pick<Unary>({neg, neg, neg, abs, relu})(x);
  if (b.chance(0.1)) return cast(x, x.dtype() == i32 ? i64 : i32);
  Operand y = b.pick({0, -1, -1, 1, 2, 255});
  if (b.chance(0.15)) {
    y = extreme_number(b, i32).integer;
  } else if (b.chance(0.7)) {
    // A new leaf has no other use, which some peephole rules require.
    const Value other = b.chance(0.6) ? b.leaf(x.shape(), x.dtype()) : b.beside(x, x.dtype());
    y = b.chance(0.4) ? -other : other;
  }
  if (const auto* number = std::get_if<Size>(&y.what)) {
    y = ir::convert({.integer = number->value()}, i64, x.dtype()).integer;
  }
  if (b.chance(0.1)) return where(b.pick<Binary>({lt, le, gt, ge})(x, y), x, y);
  const Binary op =
      b.pick<Binary>({maximum, maximum, maximum, minimum, minimum, minimum, add, sub, sub, mul,
                      bitwise_and, bitwise_or, bitwise_xor, floor_div, mod});
  return b.chance(0.6) ? op(x, y) : op(y, x);
}

/// A few integer ops in a row, often under a reduction or a scan.
Value integer_chain(Builder& b, const Value& any) {
  Value x = is_integer(any.dtype()) ? any : b.leaf(any.shape(), b.pick({i32, i32, i64, i8, u8}));
  for (std::int64_t ops = b.integer(1, 5); ops > 0; --ops) x = integer_op(b, x);
  if (x.rank() == 0 || b.chance(0.4)) return x;
  return b.chance(0.85) ? reduction(b, x) : scan(b, x);
}

/// One view that keeps all or most of the elements, so that many can follow each other.
Value mild_view(Builder& b, const Value& x) {
  const int axis = b.axis_of(x);
  const bool is_short = b.value(x.size(axis)) < 4;
  const auto from = [&](const Size& start) { return slice(x, axis, start); };
  const auto until = [&](const Size& stop) { return slice(x, axis, std::nullopt, stop); };
  if (b.chance(0.15)) return slice(x, axis, std::nullopt, std::nullopt, -1);
  if (x.rank() > 1 && b.chance(0.3)) {
    const Value moved = permute(b, x);
    return b.chance(0.5) ? reshape(moved, x.shape()) : moved;
  }
  // Each concat multiplies the loads that an element takes, so they are few.
  if (b.chance(0.05)) return slice(concat({until(1), x, from(-1)}, axis), axis, 1, -1);
  if (b.chance(0.05)) return concat({from(1), until(1)}, axis);
  if (is_short) return x;
  if (b.chance(0.1)) return cut(b, x);
  if (b.chance(0.4)) return slice(x, axis, 1, -1);
  return b.chance(0.5) ? from(1) : until(-1);
}

/// Many views in a row, most often on named sizes, whose expressions must not grow with each.
Value view_chain(Builder& b, const Value& any) {
  Value x = any;
  if (x.rank() == 0 || b.chance(0.5)) {
    Shape shape{b.named_size(b.integer(8, 40))};
    if (b.chance(0.6)) shape.push_back(b.size(12));
    x = b.leaf(shape, any.dtype());
  }
  for (int views = b.pick({4, 8, 12, 24}); views > 0; --views) x = mild_view(b, x);
  return x;
}

Value fresh(Builder& b, const Value& /*x*/) {
  const Shape shape = b.shape();
  return b.leaf(shape, b.any_type());
}

constexpr std::array<Step, 21> kSteps{
    {{unary, 8},   {binary, 16},     {test_of, 1},       {select, 3},         {convert, 3},
     {permute, 9}, {regroup, 11},    {cut, 7},           {repeat, 2},         {join, 5},
     {gather, 4},  {reduction, 9},   {scan, 2},          {row_program, 5},    {product, 10},
     {attend, 8},  {by_position, 3}, {nearly_attend, 5}, {integer_chain, 10}, {view_chain, 4},
     {fresh, 1}}};

}  // namespace

Sample generate(std::uint64_t seed, Repertoire repertoire) {
  Builder builder(seed);
  // Each graph leaves out some kinds of step, so that the others meet more often.
  std::vector<const Step*> urn;
  for (const Step& step : kSteps) {
    if (step.grow == binary || builder.chance(0.7)) urn.insert(urn.end(), step.weight, &step);
  }
  if (repertoire == Repertoire::images) {
    for (const Step& step : image_steps()) urn.insert(urn.end(), step.weight, &step);
  } else if (repertoire == Repertoire::layers) {
    urn.insert(urn.end(), 40, &*std::ranges::find(kSteps, &attend, &Step::grow));
    for (const Step& step : layer_steps()) urn.insert(urn.end(), step.weight, &step);
  } else if (repertoire != Repertoire::basic) {
    for (const Step& step : decoding_steps()) {
      if (builder.chance(0.8)) urn.insert(urn.end(), step.weight, &step);
    }
  }
  if (repertoire == Repertoire::quantized) {
    for (const Step& step : quantized_steps()) urn.insert(urn.end(), step.weight, &step);
  }
  std::int64_t wanted = builder.integer(3, 14);
  for (int attempt = 0; attempt < 60 && wanted > 0; ++attempt) {
    const Value x = builder.earlier();
    const Value grown = builder.pick(urn)->grow(builder, x);
    if (grown.defined() && builder.keep(grown)) --wanted;
  }
  return builder.finish();
}

}  // namespace andon::test
