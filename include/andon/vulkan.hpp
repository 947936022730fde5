// Running on an application's own Vulkan device, over its own buffers, without waiting. This is the
// only header that needs Vulkan's, so andon.hpp leaves it out. docs/embedding.md is the guide.
// Andon never destroys a handle that it is given.
#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "andon/executable.hpp"

namespace andon {

namespace engine {
class SubmittedCall;
}  // namespace engine
namespace runtime::vulkan {
class Device;
class FeatureRequest;
}  // namespace runtime::vulkan

/// A physical device of the application's instance.
struct VulkanGpu {
  /// Andon finds every other entry point through this one.
  PFN_vkGetInstanceProcAddr get_instance_proc_addr = nullptr;
  VkInstance instance = VK_NULL_HANDLE;
  std::uint32_t api_version = 0;  ///< The instance's VkApplicationInfo::apiVersion; 1.2 or later.
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
};

/// What to enable when creating a device for Andon.
class VulkanRequirements {
 public:
  /// It is a device error, which names what is missing, if Andon can't run on `gpu`.
  explicit VulkanRequirements(const VulkanGpu& gpu);

  /// The features that Andon can't run without, by their names in Vulkan's structures.
  std::vector<std::string> needed_features() const;
  /// What else this GPU has that makes kernels faster.
  std::vector<std::string> optional_features() const;
  std::vector<std::string> optional_extensions() const;

  /// Enables all of those in `info`, beside what it has. A feature is set in the application's own
  /// structure where the pNext chain has one, which must therefore be writable. The rest of what
  /// `info` then points to belongs to this object, and lasts as long as it does.
  void add_to(VkDeviceCreateInfo& info);

 private:
  std::shared_ptr<runtime::vulkan::FeatureRequest> request_;
};

struct VulkanQueue {
  std::uint32_t family = 0;  ///< It must support compute.
  VkQueue handle = VK_NULL_HANDLE;
  /// Andon holds this while it submits. Give one if other threads use the queue meanwhile.
  std::mutex* mutex = nullptr;
};

/// A buffer that is bound to memory, with the size and the usage that it was created with.
struct VulkanBuffer {
  VkBuffer handle = VK_NULL_HANDLE;
  VkDeviceSize size = 0;
  /// It needs SHADER_DEVICE_ADDRESS, and TRANSFER_SRC so that a guard's report can read it.
  /// `Tensor::copy_from` also needs TRANSFER_DST.
  VkBufferUsageFlags usage = 0;
};

/// A value of a timeline semaphore.
struct TimelineValue {
  VkSemaphore semaphore = VK_NULL_HANDLE;
  std::uint64_t value = 0;
};

struct SubmitOptions {
  /// The kernels start once all of these are reached.
  std::vector<TimelineValue> wait{};
  /// Signalled when the outputs are complete, whether or not a guard has tripped.
  std::vector<TimelineValue> signal{};
  SizeValues sizes{};  ///< As `Executable::run` takes them.
};

/// A call that was submitted. It holds its executable and its tensors. Use it from one thread at a
/// time.
class [[nodiscard]] Submission {
 public:
  /// One that is done.
  Submission() noexcept;
  Submission(Submission&& other) noexcept;
  /// Both of these wait for the call that they let go of, and log what `wait` would have thrown.
  Submission& operator=(Submission&& other) noexcept;
  ~Submission();

  /// Whether the device has finished the call. It doesn't block.
  bool done() const;
  /// Blocks until the outputs are complete, and throws what `Executable::run` would have, such as a
  /// GuardError. The report names the op only if the inputs are still as the call found them.
  /// A second `wait` does nothing.
  void wait();

 private:
  friend class VulkanDevice;
  std::unique_ptr<engine::SubmittedCall> call_;
};

/// The application's device, as Andon uses it. Many threads may use it at once.
class VulkanDevice {
 public:
  /// `created_with` is what vkCreateDevice was given. It is read now, and not kept. A needed
  /// feature that it leaves out is a device error that names it.
  VulkanDevice(const VulkanGpu& gpu, VkDevice device, const VkDeviceCreateInfo& created_with,
               const VulkanQueue& queue);

  /// What `Options::device`, `Tensor::empty` and `Tensor::to` take for this device.
  const std::string& name() const { return name_; }

  /// Views the buffer, with element [0, ..., 0] at `byte_offset`. No strides means row-major. The
  /// buffer must outlive the tensor, its views and the calls that use them.
  Tensor wrap(const VulkanBuffer& buffer, DType dtype, Dims shape, Dims strides = {},
              VkDeviceSize byte_offset = 0) const;

  /// Submits a call to the queue, after all that is already there, and returns without waiting. The
  /// tensors go by position. Each output must be on this device, and overlap no other tensor.
  Submission submit(const Executable& executable, std::span<const Tensor> inputs,
                    std::span<const Tensor> outputs, const SubmitOptions& options = {}) const;

  /// Frees all that Andon has made on the device, which the application may then destroy. It is an
  /// error while an executable, a tensor, a submission or a copy of this object still uses it.
  /// Without `close`, that happens when the last of those goes.
  void close();

 private:
  std::shared_ptr<runtime::vulkan::Device> device_;
  std::string name_;
};

}  // namespace andon
