// Command buffers, and the few commands that Andon records.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>

#include "ir/module/vulkan_abi.hpp"
#include "runtime/vulkan/buffer.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// The kinds of work that a barrier separates. Each barrier names only the stages that it must,
/// since one between kernels would take twice as long if it also covered transfers.
enum class Hazard : std::uint8_t {
  kernel_to_kernel,
  copy_to_kernel,
  kernel_to_copy,
  kernel_to_host,
  copy_to_host,
  anything_to_andon  ///< From all that came earlier on the queue to kernels and copies.
};

struct Copy {
  VkBuffer from = VK_NULL_HANDLE;
  std::int64_t from_offset = 0;
  VkBuffer to = VK_NULL_HANDLE;
  std::int64_t to_offset = 0;
  std::int64_t bytes = 0;
};

class Recorder {
 public:
  Recorder(const Driver& driver, VkCommandBuffer commands) : driver_(driver), commands_(commands) {}
  void barrier(Hazard hazard) const;
  void copy(const Copy& copy) const;
  void copy(VkBuffer from, VkBuffer to, std::span<const VkBufferCopy> regions) const;
  void bind(VkPipeline pipeline) const;
  void dispatch(VkPipelineLayout layout, const ir::vulkan_abi::PushConstants& constants,
                const std::array<std::uint32_t, 3>& groups) const;
  /// The device reads the three counts of workgroups from `groups`, at `offset`, when it runs.
  void dispatch_indirect(VkPipelineLayout layout, const ir::vulkan_abi::PushConstants& constants,
                         const Buffer& groups, std::int64_t offset) const;
  void reset_timestamps(VkQueryPool pool, std::uint32_t count) const;
  /// Writes a timestamp once all earlier commands have finished.
  void timestamp(VkQueryPool pool, std::uint32_t index) const;

 private:
  const Driver& driver_;
  VkCommandBuffer commands_;
};

class CommandBuffer {
 public:
  explicit CommandBuffer(Device& device) : device_(device) {}
  ~CommandBuffer();
  CommandBuffer(const CommandBuffer&) = delete;
  CommandBuffer& operator=(const CommandBuffer&) = delete;

  /// Replaces the buffer's commands with those that `write` records on the Recorder that it is
  /// passed. The device must not still be executing the buffer.
  template <typename Write>
  void record(const Write& write) {
    const std::scoped_lock lock(device_.command_mutex());
    begin();
    write(Recorder(device_.driver(), handle_));
    end();
  }
  VkCommandBuffer handle() const { return handle_; }

 private:
  void begin();
  void end();

  Device& device_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  bool recording_ = false;
};

}  // namespace andon::runtime::vulkan
