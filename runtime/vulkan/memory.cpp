#include "runtime/vulkan/memory.hpp"

#include <vector>

#include "andon/memory.hpp"
#include "runtime/devices.hpp"
#include "runtime/vulkan/stager.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

class Memory final : public DeviceMemory {
 public:
  Memory(std::shared_ptr<Device> device, std::int64_t bytes)
      : device_(std::move(device)), buffer_(*device_, bytes, Placement::device, "a tensor") {}

  /// `memory` as it really is, once it is known to belong to `device`.
  static const Memory& on(const Device& device, const DeviceMemory& memory) {
    const auto& own = static_cast<const Memory&>(memory);
    if (own.device_.get() != &device) {
      own.device_->require_usable();
      fail(ErrorKind::input, "a tensor on vulkan:", own.device(),
           " can't be used on vulkan:", device.index());
    }
    return own;
  }

  int device() const override { return device_->index(); }
  std::uint64_t address() const override { return buffer_.address(); }

  void upload(std::int64_t offset, std::span<const std::byte> bytes) override {
    check_range(offset, std::ssize(bytes));
    device_->stager().upload(buffer_, offset, bytes);
  }

  void download(std::int64_t offset, std::span<std::byte> bytes) const override {
    check_range(offset, std::ssize(bytes));
    device_->stager().download(buffer_, offset, bytes);
  }

  void copy(const DeviceMemory& source, std::span<const CopyRegion> regions) override {
    device_->require_usable();
    const Memory& from = on(*device_, source);
    std::vector<VkBufferCopy> copies;
    copies.reserve(regions.size());
    for (const CopyRegion& region : regions) {
      check_range(region.to, region.bytes);
      from.check_range(region.from, region.bytes);
      copies.push_back({static_cast<VkDeviceSize>(region.from),
                        static_cast<VkDeviceSize>(region.to),
                        static_cast<VkDeviceSize>(region.bytes)});
    }
    device_->stager().copy(from.buffer_, buffer_, copies);
  }

 private:
  void check_range(std::int64_t offset, std::int64_t bytes) const {
    ensure(bytes == 0 || (offset >= 0 && bytes <= buffer_.bytes() - offset), "a copy of ", bytes,
           " bytes at ", offset, " leaves an allocation of ", buffer_.bytes());
  }

  std::shared_ptr<Device> device_;
  Buffer buffer_;
};

}  // namespace

std::uint64_t address_on(const Device& device, const Tensor& tensor) {
  return Memory::on(device, *TensorAccess::memory(tensor)).address() +
         TensorAccess::address(tensor);
}

}  // namespace andon::runtime::vulkan

namespace andon::runtime {

std::shared_ptr<DeviceMemory> allocate_on_vulkan(int device, std::int64_t bytes) {
  return std::make_shared<vulkan::Memory>(vulkan::open_device(device), bytes);
}

}  // namespace andon::runtime

namespace andon {
namespace {

std::shared_ptr<runtime::vulkan::Device> counted_device(std::string_view name) {
  const int index = runtime::find_device(name).index;
  if (index < 0) fail(ErrorKind::input, "memory is counted on Vulkan devices, not on '", name, "'");
  return runtime::vulkan::open_device(index);
}

}  // namespace

MemoryUse memory_use(std::string_view device) {
  const auto opened = counted_device(device);
  const auto& counts = opened->counts();
  return {counts.live_bytes, counts.peak_bytes, counts.uploaded_bytes, counts.downloaded_bytes};
}

void reset_peak_memory(std::string_view device) {
  const auto opened = counted_device(device);
  opened->counts().peak_bytes = opened->counts().live_bytes.load();
}

}  // namespace andon
