// A GPU's memory: what is in use, what has been copied, and how to divide a block of it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "andon/tensor.hpp"

namespace andon {

/// Counts for one Vulkan device, in bytes, since this process opened it.
struct MemoryUse {
  std::int64_t bytes = 0;  ///< Allocated now: tensors, weights, scratch and staging memory.
  std::int64_t peak_bytes = 0;
  std::int64_t uploaded_bytes = 0;
  std::int64_t downloaded_bytes = 0;
};

/// `device` is "vulkan" or "vulkan:N".
MemoryUse memory_use(std::string_view device);
/// Lowers `peak_bytes` to what is allocated now.
void reset_peak_memory(std::string_view device);

/// The memory of a row-major u8 tensor of rank 1, as a tensor of rank 1 of another type. With
/// `Tensor::view`, that lets an allocator serve any tensor from one block. `owner` is held as long
/// as any copy of the result lives.
Tensor reinterpret(const Tensor& bytes, DType dtype, std::shared_ptr<const void> owner = {});

}  // namespace andon
