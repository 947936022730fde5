#include "engine/guards/elements/quantized_elements.hpp"

#include <algorithm>
#include <cmath>

#include "andon/quantize.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/quantized.hpp"

namespace andon::engine::guards {

static_assert(kMaxRangeLength % ir::PackedBlocks::kStep == 0);

std::vector<BoundedValue> quantized_values(const Tensor& weight, DType dtype,
                                           const ElementRange& range) {
  const ir::BlockFormat& format = *runtime::TensorAccess::quantization(weight)->format;
  const auto* blocks = reinterpret_cast<const std::uint8_t*>(blocks_of(weight).data());
  const std::int64_t length = weight.shape().back();
  ir::BlockReader reader(format, format.block_size);
  std::vector<float> block(format.block_size);
  std::int64_t loaded = -1;  // The offset in bytes of `block`.
  std::vector<BoundedValue> values;
  values.reserve(range.count);
  for (std::int64_t i = 0; i < range.count; ++i) {
    const std::int64_t row = range[i].position / length;
    const std::int64_t position = range[i].position % length;
    const std::int64_t offset =
        row * format.row_bytes(length) + position / format.block_size * format.block_bytes;
    if (offset != loaded) {
      reader.read_row(blocks + offset);
      reader.values(block);
      loaded = offset;
    }
    // A product may take the value without rounding it to the weight's type.
    const double value = ir::round_to(dtype, block[position % format.block_size]);
    values.push_back({{.real = value}, dtype == f32 ? 0 : rounding_error(dtype, value)});
  }
  return values;
}

std::vector<BoundedValue> rounded_to_bytes(std::span<const BoundedValue> operand) {
  constexpr std::size_t kBlock = ir::PackedBlocks::kStep;
  std::vector<BoundedValue> rounded(operand.begin(), operand.end());
  for (std::size_t first = 0; first < rounded.size(); first += kBlock) {
    const std::span block =
        std::span(rounded).subspan(first, std::min(kBlock, rounded.size() - first));
    double largest = 0;
    for (const BoundedValue& x : block)
      largest = std::max(largest, std::abs(x.number.real) + x.error);
    // Half a step is 1/254 of it. The rest allows for the arithmetic that finds the step.
    const double error = largest / 253 + ir::kSmallestRoundedBlock;
    for (BoundedValue& x : block) x.error += error;
  }
  return rounded;
}

}  // namespace andon::engine::guards
