#include "runtime/vulkan/adoption/wrap.hpp"

#include "runtime/strided.hpp"
#include "runtime/vulkan/memory.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

void check_buffer(const Device& device, const VulkanBuffer& buffer) {
  if (buffer.handle == VK_NULL_HANDLE) fail(ErrorKind::input, "wrap: the buffer is null");
  if ((buffer.usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) == 0) {
    fail(ErrorKind::input, "wrap: the buffer has no device address: its usage lacks ",
         "VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT");
  }
  if ((buffer.usage & VK_BUFFER_USAGE_TRANSFER_SRC_BIT) == 0) {
    fail(ErrorKind::input, "wrap: the buffer's usage lacks VK_BUFFER_USAGE_TRANSFER_SRC_BIT, ",
         "which a guard's report needs to read it");
  }
  // Vulkan can't be asked for a buffer's size, but this bounds it.
  VkMemoryRequirements memory{};
  device.driver().vkGetBufferMemoryRequirements(device.handle(), buffer.handle, &memory);
  if (buffer.size > memory.size) {
    fail(ErrorKind::input, "wrap: the buffer's size is given as ", buffer.size,
         " bytes, and it has at most ", memory.size);
  }
}

void check_fit(const Tensor& layout, const VulkanBuffer& buffer, VkDeviceSize byte_offset) {
  const std::int64_t width = size_of(layout.dtype());
  const Reach elements = reach(layout.shape(), layout.strides());
  const auto before = static_cast<VkDeviceSize>(-elements.low * width);
  const auto after = static_cast<VkDeviceSize>(elements.high * width);
  if (before > byte_offset) {
    fail(ErrorKind::input, "wrap: the strides ", layout.strides(), " reach ", before,
         " bytes back from the offset ", byte_offset, ", which is before the buffer's start");
  }
  if (byte_offset > buffer.size || after > buffer.size - byte_offset) {
    fail(ErrorKind::input, "wrap: the buffer is too small: ", layout.dtype(), layout.shape(),
         " needs ", after, " bytes from the offset ", byte_offset, ", and it has ", buffer.size,
         " in all");
  }
}

}  // namespace

Tensor wrap_buffer(const std::shared_ptr<Device>& device, const VulkanBuffer& buffer, DType dtype,
                   Dims shape, Dims strides, VkDeviceSize byte_offset) {
  device->require_usable();
  check_buffer(*device, buffer);
  // No element is read, so any address on the host serves to check the shape and the strides.
  Tensor tensor = Tensor::wrap(&buffer, dtype, std::move(shape), std::move(strides));
  check_fit(tensor, buffer, byte_offset);

  const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = buffer.handle};
  const std::uint64_t start = device->driver().vkGetBufferDeviceAddress(device->handle(), &query);
  if (start == 0) {
    fail(ErrorKind::input, "wrap: the buffer has no device address: bind it to memory that was ",
         "allocated with VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT");
  }
  if ((start + byte_offset) % static_cast<std::uint64_t>(size_of(dtype)) != 0) {
    fail(ErrorKind::input, "wrap: the offset ", byte_offset, " leaves the elements of ", dtype,
         " misaligned; their address must be a multiple of ", size_of(dtype));
  }
  std::shared_ptr<DeviceMemory> memory = borrow_memory(
      device, {.handle = buffer.handle,
               .address = start,
               .bytes = static_cast<std::int64_t>(buffer.size),
               .takes_copies = (buffer.usage & VK_BUFFER_USAGE_TRANSFER_DST_BIT) != 0});
  const std::uint64_t offset = start + byte_offset - memory->address();
  TensorAccess::place(tensor, std::move(memory), offset);
  return tensor;
}

}  // namespace andon::runtime::vulkan
