// Command buffers, and the few commands that Andon records.
#pragma once

#include <cstdint>
#include <mutex>

#include "codegen/vulkan/shader.hpp"
#include "runtime/vulkan/buffer.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// What comes before a barrier and what comes after. Each kind waits for no more than it must: one
/// between kernels that also named transfers would take twice as long.
enum class Hazard : std::uint8_t {
  kernel_to_kernel,
  copy_to_kernel,
  kernel_to_copy,
  kernel_to_host,
  copy_to_host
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
  void bind(VkPipeline pipeline) const;
  void dispatch(VkPipelineLayout layout, const codegen::PushConstants& constants,
                const std::array<std::uint32_t, 3>& groups) const;
  void reset_timestamps(VkQueryPool pool, std::uint32_t count) const;
  /// Taken when all that came before has finished.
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

  /// Replaces its commands with those that `write` gives a Recorder. It must not be pending.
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
