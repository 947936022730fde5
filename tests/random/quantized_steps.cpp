// The generator's steps that read quantised weights.
#include <array>

#include "ir/types/block_format.hpp"
#include "tests/random/builder.hpp"
#include "tests/support/quantized.hpp"

namespace andon::test {
namespace {

/// A matrix in any format whose blocks fit rows of that length.
Value stored_matrix(Builder& b, std::int64_t rows, std::int64_t length, DType dtype) {
  std::vector<std::string> formats = tested_formats();
  std::erase_if(formats, [&](const std::string& name) {
    const ir::BlockFormatPtr format = ir::find_block_format(name);
    return !format->has_partial_blocks && length % format->block_size != 0;
  });
  const std::string format = b.pick(formats);
  return cast(b.weight(random_quantized(format, {rows, length}, b.bits())), dtype);
}

std::int64_t stored_length(Builder& b) { return b.pick({32, 64, 96, 256, 256}); }

Value times_stored_matrix(Builder& b, const Value& x) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : b.float_type();
  Value left = cast(x, dtype);
  if (x.rank() < 2 || !x.size(-1).is_constant() || x.size(-1).value() < 16) {
    const Size rows = b.chance(0.4) ? Size(1) : b.size(20);
    left = b.shaped({rows, stored_length(b)}, dtype);
  }
  const std::int64_t depth = left.size(-1).value();
  const std::int64_t columns = b.pick({1, 7, 16, 32, 33});
  if (b.chance(0.15)) return matmul(left, stored_matrix(b, depth, columns, dtype));
  if (b.chance(0.3)) left = rms_norm(left, b.shaped({depth}, dtype));
  const Value matrix = stored_matrix(b, columns, depth, dtype);
  if (b.chance(0.15)) return matmul(matrix, transpose(left));
  Value product = matmul(left, transpose(matrix));
  if (b.chance(0.7)) return product;
  return silu(product) * matmul(left, transpose(stored_matrix(b, columns, depth, dtype)));
}

/// Some rows of a matrix, or all of it, for any later step to read.
Value stored_rows(Builder& b, const Value& /*x*/) {
  const std::int64_t rows = b.integer(1, 20);
  const std::int64_t length = stored_length(b);
  Value matrix = stored_matrix(b, rows, length, b.float_type());
  if (b.chance(0.4)) return matrix;
  const Shape shape{b.size(6)};
  const auto reach = static_cast<double>(rows);
  return take(matrix, b.leaf(shape, random_tensor(i32, b.dims(shape), b.bits(), -reach, reach - 1)),
              0);
}

/// Each of a few tokens times the matrix that it picks from a stack.
Value times_stored_experts(Builder& b, const Value& x) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : b.float_type();
  const std::int64_t depth = stored_length(b);
  const std::int64_t columns = b.pick({7, 16, 32, 64});
  const Value stack = reshape(stored_matrix(b, 3 * columns, depth, dtype), {3, columns, depth});
  const Shape tokens{b.size(8)};
  const Value picks = b.leaf(tokens, random_tensor(i32, b.dims(tokens), b.bits(), -3, 2));
  return matmul(b.shaped({tokens[0], b.pick({1, 1, 3}), depth}, dtype),
                transpose(take(stack, picks, 0)));
}

}  // namespace

std::span<const Step> quantized_steps() {
  static constexpr std::array<Step, 3> kQuantizedSteps{
      {{times_stored_matrix, 50}, {stored_rows, 20}, {times_stored_experts, 6}}};
  return kQuantizedSteps;
}

}  // namespace andon::test
