#include "codegen/lowering/sort_keys.hpp"

#include <limits>

namespace andon::codegen {
namespace {

constexpr std::int64_t kSignBit = std::numeric_limits<std::int32_t>::min();

ir::ExprId word_constant(KernelBuilder& builder, std::int64_t value) {
  return builder.constant(ir::Type::i32, {.integer = value});
}

ir::ExprId in_direction(KernelBuilder& builder, ir::ExprId key, bool descending) {
  if (!descending) return key;
  return builder.scalar(ir::ScalarOp::bitwise_xor, key,
                        builder.constant(builder[key].type, {.integer = -1}));
}

ir::ExprId ascending_key(KernelBuilder& builder, ir::ExprId x, DType dtype) {
  using enum ir::ScalarOp;
  if (dtype == boolean) return builder.convert(x, ir::Type::i32);
  if (!is_float(dtype)) return x;
  constexpr std::int64_t kInfinityBits = 0x7f800000;
  const ir::ExprId largest = word_constant(builder, ~kSignBit);
  const ir::ExprId bits = builder.bitcast(builder.cast(x, dtype));
  const ir::ExprId magnitude = builder.scalar(bitwise_and, bits, largest);
  const ir::ExprId is_negative = builder.scalar(lt, bits, word_constant(builder, 0));
  const ir::ExprId key =
      builder.scalar(where, is_negative, builder.scalar(neg, magnitude), magnitude);
  return builder.scalar(where, builder.scalar(gt, magnitude, word_constant(builder, kInfinityBits)),
                        largest, key);
}

}  // namespace

ir::ExprId sort_key(KernelBuilder& builder, ir::ExprId x, DType dtype, bool descending) {
  return in_direction(builder, ascending_key(builder, x, dtype), descending);
}

ir::ExprId element_of_key(KernelBuilder& builder, ir::ExprId key, ir::Type type, bool descending) {
  using enum ir::ScalarOp;
  key = in_direction(builder, key, descending);
  if (type != ir::Type::f32) return key;
  const ir::ExprId sign = builder.scalar(bitwise_and, key, word_constant(builder, kSignBit));
  return builder.bitcast(builder.scalar(bitwise_or, builder.scalar(abs, key), sign));
}

ir::ExprId has_ambiguous_key(KernelBuilder& builder, ir::ExprId x) {
  using enum ir::ScalarOp;
  const ir::ExprId bits = builder.bitcast(x);
  const ir::ExprId is_minus_zero = builder.scalar(eq, bits, word_constant(builder, kSignBit));
  return builder.scalar(logical_or, is_minus_zero, builder.scalar(isnan, x));
}

}  // namespace andon::codegen
