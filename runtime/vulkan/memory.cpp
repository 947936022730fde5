#include "runtime/vulkan/memory.hpp"

#include <map>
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

  Memory(std::shared_ptr<Device> device, const BorrowedBuffer& buffer)
      : device_(std::move(device)),
        buffer_(buffer.handle, buffer.address, buffer.bytes),
        lead_(static_cast<std::int64_t>(buffer.address % kBufferAlignment)),
        takes_copies_(buffer.takes_copies) {}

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
  std::uint64_t address() const override {
    return buffer_.address() - static_cast<std::uint64_t>(lead_);
  }

  void upload(std::int64_t offset, std::span<const std::byte> bytes) override {
    check_takes_copies();
    device_->stager().upload(buffer_, in_buffer(offset, std::ssize(bytes)), bytes);
  }

  void download(std::int64_t offset, std::span<std::byte> bytes) const override {
    device_->stager().download(buffer_, in_buffer(offset, std::ssize(bytes)), bytes);
  }

  void copy(const DeviceMemory& source, std::span<const CopyRegion> regions) override {
    device_->require_usable();
    check_takes_copies();
    const Memory& from = on(*device_, source);
    std::vector<VkBufferCopy> copies;
    copies.reserve(regions.size());
    for (const CopyRegion& region : regions) {
      copies.push_back({static_cast<VkDeviceSize>(from.in_buffer(region.from, region.bytes)),
                        static_cast<VkDeviceSize>(in_buffer(region.to, region.bytes)),
                        static_cast<VkDeviceSize>(region.bytes)});
    }
    device_->stager().copy(from.buffer_, buffer_, copies);
  }

  void check_takes_copies() const override {
    if (takes_copies_) return;
    fail(ErrorKind::input, "a wrapped buffer must be copied into, and its usage lacks ",
         "VK_BUFFER_USAGE_TRANSFER_DST_BIT");
  }

  /// Whether this still describes `buffer`. A destroyed buffer's handle may be given to a new one.
  bool is(const BorrowedBuffer& buffer) const {
    return buffer_.address() == buffer.address && buffer_.bytes() == buffer.bytes &&
           takes_copies_ == buffer.takes_copies;
  }

 private:
  /// The offset in the buffer of a range that starts `offset` bytes after `address()`.
  std::int64_t in_buffer(std::int64_t offset, std::int64_t bytes) const {
    const std::int64_t start = offset - lead_;
    ensure(bytes == 0 || (start >= 0 && bytes <= buffer_.bytes() - start), "a copy of ", bytes,
           " bytes at ", start, " leaves an allocation of ", buffer_.bytes());
    return start;
  }

  std::shared_ptr<Device> device_;
  Buffer buffer_;
  /// How far `address()` lies before a borrowed buffer. That keeps it aligned, so that a tensor's
  /// offset alone says how its elements are aligned.
  std::int64_t lead_ = 0;
  bool takes_copies_ = true;
};

}  // namespace

std::uint64_t address_on(const Device& device, const Tensor& tensor) {
  return Memory::on(device, *TensorAccess::memory(tensor)).address() +
         TensorAccess::address(tensor);
}

std::shared_ptr<DeviceMemory> borrow_memory(const std::shared_ptr<Device>& device,
                                            const BorrowedBuffer& buffer) {
  Device::Borrowed& borrowed = device->borrowed();
  const std::scoped_lock lock(borrowed.mutex);
  std::erase_if(borrowed.memories, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<DeviceMemory>& known = borrowed.memories[buffer.handle];
  std::shared_ptr<DeviceMemory> memory = known.lock();
  if (memory == nullptr) {
    known = memory = std::make_shared<Memory>(device, buffer);
  } else if (!Memory::on(*device, *memory).is(buffer)) {
    fail(ErrorKind::input, "wrap: a tensor that is still alive wraps this VkBuffer with another ",
         "size, usage or address; release a buffer's tensors before destroying it");
  }
  return memory;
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
