// The memory behind tensors that live on a device.
#pragma once

#include <memory>

#include "runtime/device_memory.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// The device address of a tensor's element [0, ..., 0]. An error unless it is on `device`.
std::uint64_t address_on(const Device& device, const Tensor& tensor);

struct BorrowedBuffer {
  VkBuffer handle = VK_NULL_HANDLE;
  std::uint64_t address = 0;
  std::int64_t bytes = 0;
  bool takes_copies = false;  ///< Whether its usage lets a transfer write it.
};
/// An application's buffer as the memory of tensors. All tensors of one buffer get the same object,
/// since that is how the engine finds that they may overlap.
std::shared_ptr<DeviceMemory> borrow_memory(const std::shared_ptr<Device>& device,
                                            const BorrowedBuffer& buffer);

}  // namespace andon::runtime::vulkan
