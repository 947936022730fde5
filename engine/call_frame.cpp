#include "engine/call_frame.hpp"

#include <algorithm>

#include "runtime/device_memory.hpp"
#include "support/checked.hpp"

namespace andon::engine {

const Tensor& GrowingTensor::resized(DType dtype, const Dims& shape, int device) {
  const std::int64_t count = checked_product(shape);
  if (count > capacity_) {
    // A margin, so that a size that creeps up doesn't allocate on every call.
    constexpr std::int64_t kMostSpareElements = 1 << 20;
    const std::int64_t roomy = capacity_ + std::min(capacity_, kMostSpareElements);
    Dims flat(shape.size(), 1);
    if (!flat.empty()) flat[0] = std::max(count, roomy);
    capacity_ = -1;
    tensor_ = {};  // Free the old memory first, since there may not be room for both.
    tensor_ = runtime::TensorAccess::allocate(dtype, std::move(flat), device);
    capacity_ = tensor_.size();
  }
  runtime::TensorAccess::resize(tensor_, shape);
  return tensor_;
}

bool CallFrame::tripped() const {
  return std::ranges::any_of(status, [](std::uint32_t word) { return word != 0; });
}

void CallFrame::release(std::size_t user_inputs, std::size_t user_outputs) {
  const Tensor none;  // Copying it, unlike moving it, leaves a tensor's vectors their capacity.
  std::fill_n(outputs.begin(), std::min(user_outputs, outputs.size()), none);
  std::fill_n(commit_inputs.begin(), std::min(user_inputs, commit_inputs.size()), none);
}

}  // namespace andon::engine
