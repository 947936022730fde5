#include "runtime/vulkan/buffer.hpp"

#include <algorithm>

#include "runtime/vulkan/allocator.hpp"
#include "runtime/vulkan/device.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

VmaAllocationCreateInfo request_for(Placement placement, bool maps_memory) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  switch (placement) {
    case Placement::arguments:
      return {.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT |
                       VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT,
              .usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE,
              .requiredFlags = kMappable};
    case Placement::host:
      return {
          .flags = VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT,
          .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
          .requiredFlags = kMappable};
    case Placement::device:
    case Placement::scratch: break;
  }
  if (maps_memory && placement == Placement::device) {
    // Where the mappable memory is full, this gives other device-local memory, and no mapping.
    return {.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT,
            .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
            .preferredFlags = kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT};
  }
  // Device-local memory is required, and not just preferred. Otherwise a full device would fall
  // back to host memory, and kernels would be slow with no error to say why.
  return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE,
          .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
}

}  // namespace

void check_allocation(std::int64_t bytes, std::int64_t limit, std::string_view what) {
  if (bytes > limit) {
    fail(ErrorKind::limit, what, " needs ", bytes, " bytes, and the device's allocation size ",
         "limit (max_allocation_bytes, Vulkan's maxMemoryAllocationSize) is ", limit);
  }
}

Buffer::Buffer(Device& device, std::int64_t bytes, Placement placement, std::string_view what) {
  device.require_usable();
  check_allocation(bytes, device.adapter().info.target.gpu.max_allocation_bytes, what);
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(std::max<std::int64_t>(bytes, 16)),  // 0 is not allowed.
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT};
  const VmaAllocationCreateInfo request = request_for(placement, device.maps_memory());
  VmaAllocationInfo granted{};
  const VkResult result =
      device.should_fail(Fault::out_of_memory)
          ? VK_ERROR_OUT_OF_DEVICE_MEMORY
          : vmaCreateBufferWithAlignment(device.allocator(), &info, &request, kBufferAlignment,
                                         &state_.handle, &state_.allocation, &granted);
  if (result != VK_SUCCESS) check(result, cat("allocating ", bytes, " bytes for ", what));

  const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = state_.handle};
  state_.device = &device;
  state_.bytes = bytes;
  state_.address = device.driver().vkGetBufferDeviceAddress(device.handle(), &query);
  VkMemoryPropertyFlags flags = 0;
  vmaGetMemoryTypeProperties(device.allocator(), granted.memoryType, &flags);
  if ((flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) != 0) {
    state_.mapped = static_cast<std::byte*>(granted.pMappedData);
  }
  state_.cached = (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  ++device.counts().allocations;
  const std::int64_t live = device.counts().live_bytes += bytes;
  std::int64_t peak = device.counts().peak_bytes;
  while (peak < live && !device.counts().peak_bytes.compare_exchange_weak(peak, live)) {
  }
}

Buffer::~Buffer() {
  if (state_.device == nullptr || !driver_callable()) return;
  vmaDestroyBuffer(state_.device->allocator(), state_.handle, state_.allocation);
  state_.device->counts().live_bytes -= state_.bytes;
}

}  // namespace andon::runtime::vulkan
