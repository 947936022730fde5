#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {
namespace {

struct Side {
  VkPipelineStageFlags stage;
  VkAccessFlags writes;
  VkAccessFlags reads;
};
constexpr Side kKernel{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                       VK_ACCESS_SHADER_READ_BIT};
constexpr Side kCopy{VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT,
                     VK_ACCESS_TRANSFER_READ_BIT};
constexpr Side kHost{VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
constexpr Side kAnything{VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
                         VK_ACCESS_MEMORY_READ_BIT};
constexpr Side kKernelOrCopy{kKernel.stage | kCopy.stage, kKernel.writes | kCopy.writes,
                             kKernel.reads | kCopy.reads};

std::pair<Side, Side> sides(Hazard hazard) {
  switch (hazard) {
    case Hazard::copy_to_kernel: return {kCopy, kKernel};
    case Hazard::kernel_to_copy: return {kKernel, kCopy};
    case Hazard::kernel_to_host: return {kKernel, kHost};
    case Hazard::copy_to_host: return {kCopy, kHost};
    case Hazard::anything_to_andon: return {kAnything, kKernelOrCopy};
    case Hazard::kernel_to_kernel: break;
  }
  return {kKernel, kKernel};
}

}  // namespace

void Recorder::barrier(Hazard hazard) const {
  const auto [before, after] = sides(hazard);
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = before.writes,
                               .dstAccessMask = after.reads | after.writes};
  driver_.vkCmdPipelineBarrier(commands_, before.stage, after.stage, 0, 1, &memory, 0, nullptr, 0,
                               nullptr);
}

void Recorder::copy(const Copy& copy) const {
  const VkBufferCopy region{static_cast<VkDeviceSize>(copy.from_offset),
                            static_cast<VkDeviceSize>(copy.to_offset),
                            static_cast<VkDeviceSize>(copy.bytes)};
  driver_.vkCmdCopyBuffer(commands_, copy.from, copy.to, 1, &region);
}

void Recorder::copy(VkBuffer from, VkBuffer to, std::span<const VkBufferCopy> regions) const {
  driver_.vkCmdCopyBuffer(commands_, from, to, static_cast<std::uint32_t>(regions.size()),
                          regions.data());
}

void Recorder::bind(VkPipeline pipeline) const {
  driver_.vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
}

void Recorder::dispatch(VkPipelineLayout layout, const ir::vulkan_abi::PushConstants& constants,
                        const std::array<std::uint32_t, 3>& groups) const {
  driver_.vkCmdPushConstants(commands_, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                             &constants);
  driver_.vkCmdDispatch(commands_, groups[0], groups[1], groups[2]);
}

void Recorder::dispatch_indirect(VkPipelineLayout layout,
                                 const ir::vulkan_abi::PushConstants& constants,
                                 const Buffer& groups, std::int64_t offset) const {
  driver_.vkCmdPushConstants(commands_, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                             &constants);
  driver_.vkCmdDispatchIndirect(commands_, groups.handle(), static_cast<VkDeviceSize>(offset));
}

void Recorder::reset_timestamps(VkQueryPool pool, std::uint32_t count) const {
  driver_.vkCmdResetQueryPool(commands_, pool, 0, count);
}

void Recorder::timestamp(VkQueryPool pool, std::uint32_t index) const {
  driver_.vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, index);
}

CommandBuffer::~CommandBuffer() {
  if (handle_ == VK_NULL_HANDLE || !driver_callable()) return;
  const std::scoped_lock lock(device_.command_mutex());
  device_.driver().vkFreeCommandBuffers(device_.handle(), device_.command_pool(), 1, &handle_);
}

void CommandBuffer::begin() {
  const Driver& driver = device_.driver();
  if (handle_ == VK_NULL_HANDLE) {
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = device_.command_pool(),
                                           .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                           .commandBufferCount = 1};
    check(driver.vkAllocateCommandBuffers(driver.device, &info, &handle_),
          "vkAllocateCommandBuffers");
  }
  // An error left the last recording unfinished.
  if (recording_) check(driver.vkResetCommandBuffer(handle_, 0), "vkResetCommandBuffer");
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(driver.vkBeginCommandBuffer(handle_, &info), "vkBeginCommandBuffer");
  recording_ = true;
  // On Andon's own queue the host has waited for all that this work depends on. An application's
  // may still hold its commands, or calls that were submitted without waiting.
  if (device_.adapter().adopted) Recorder(driver, handle_).barrier(Hazard::anything_to_andon);
}

void CommandBuffer::end() {
  check(device_.driver().vkEndCommandBuffer(handle_), "vkEndCommandBuffer");
  recording_ = false;
  ++device_.counts().recordings;
}

}  // namespace andon::runtime::vulkan
