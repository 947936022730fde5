// Reading a tensor's bytes as another type. Elements are little-endian on every device.
#include "ir/ops/registry.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Registration;

/// Between f32 and i32, or between integers of one size.
Value reinterpreted(const Op& op, const Value& x, DType dtype) {
  if (is_float(x.dtype()) == is_float(dtype)) return cast(x, dtype);
  return op.add(
      {.kind = ir::NodeKind::map, .dtype = dtype, .shape = x.shape(), .op = ir::ScalarOp::bitcast},
      {x});
}

DType integer_of_same_size(DType dtype) { return dtype == f32 ? i32 : dtype; }

/// Cuts each integer into several of the narrower type `part`, the lowest first.
Value split_words(const Op& op, const Value& words, DType part) {
  const int parts = size_of(words.dtype()) / size_of(part);
  Shape shape = words.shape();
  shape.emplace_back(1);
  const Value place =
      op.add({.kind = ir::NodeKind::iota, .dtype = words.dtype(), .shape = {parts}});
  const Value pieces = shift_right(op.reshaped(words, shape), place * (8 * size_of(part)));
  shape.pop_back();
  shape.back() = shape.back() * parts;
  return op.reshaped(cast(pieces, part), shape);
}

/// Joins each run of integers into one of the wider type `word`, the lowest first.
Value join_words(const Op& op, const Value& pieces, DType word) {
  const int parts = size_of(word) / size_of(pieces.dtype());
  const int bits = 8 * size_of(pieces.dtype());
  Shape shape = pieces.shape();
  shape.back() = floor_div(shape.back(), parts);
  Shape runs = shape;
  runs.emplace_back(parts);
  const Value wide = bitwise_and(cast(reshape(pieces, runs), word), (std::int64_t{1} << bits) - 1);
  Value words = slice(wide, -1, 0, 1);
  for (int i = 1; i < parts; ++i) {
    words = bitwise_or(words, shift_left(slice(wide, -1, i, i + 1), i * bits));
  }
  return op.reshaped(words, shape);
}

}  // namespace

Value bitcast(const Operand& x, DType dtype) {
  const Op op("bitcast", {x});
  Value value = op.tensor(x);
  const DType from = value.dtype();
  if (from == dtype) return value;
  for (const DType type : {from, dtype}) {
    if (type == boolean || ir::is_narrow_float(type)) {
      op.fail("it is between f32, i32, i64, i8 and u8, so it can't give ", dtype, " where ",
              op.show(value));
    }
  }
  if (size_of(from) == size_of(dtype)) return reinterpreted(op, value, dtype);
  if (value.rank() == 0) {
    op.fail(dtype, " has another size, so there must be a last axis to change, and ",
            op.show(value));
  }
  const Value integers = reinterpreted(op, value, integer_of_same_size(from));
  if (size_of(from) > size_of(dtype)) {
    return reinterpreted(op, split_words(op, integers, integer_of_same_size(dtype)), dtype);
  }
  const int parts = size_of(dtype) / size_of(from);
  op.require_equal(floor_div(value.size(-1), parts) * parts, value.size(-1),
                   cat("the last axis must be a multiple of ", parts, " to give ", dtype, ", and ",
                       op.show(value)));
  return reinterpreted(op, join_words(op, integers, integer_of_same_size(dtype)), dtype);
}
const Registration kBitcast(
    bitcast, "bitcast(x: Value, dtype: DType)",
    "The same bytes read as `dtype`, as NumPy's `view`: between f32, i32, i64, i8 and u8. Where "
    "the types differ in size, the last axis grows or shrinks. A NaN keeps its bits.");

}  // namespace andon
