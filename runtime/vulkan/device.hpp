// An open device: its queue, its allocator, and what all of its users share.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "andon/vulkan.hpp"
#include "runtime/devices.hpp"
#include "runtime/vulkan/adapter.hpp"
#include "runtime/vulkan/probes.hpp"

struct VmaAllocator_T;

namespace andon::runtime::vulkan {

class PipelineLibrary;
class Stager;

/// Thread-safe. Whoever holds an object that was made on the device must also keep the Device
/// alive.
class Device {
 public:
  /// Creates a logical device of Andon's own.
  explicit Device(int index);
  /// Uses an application's, and never destroys it.
  Device(int index, Adapter adapter, VkDevice device, const VulkanQueue& queue);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  int index() const { return index_; }
  const Adapter& adapter() const { return adapter_; }
  const Driver& driver() const { return connection_.driver; }
  VkDevice handle() const { return connection_.driver.device; }
  VmaAllocator_T* allocator() const { return connection_.allocator; }
  PipelineLibrary& pipelines() { return *pipelines_; }
  Stager& stager() { return *stager_; }

  /// Throws a device error if the device was lost, or was inherited over a fork. Call it before
  /// taking any lock, since a forked child may have inherited that lock while it was held.
  void require_usable() const;
  bool lost() const { return lost_; }
  /// Treats it as lost from now on.
  void give_up() { lost_ = true; }

  /// Whether new buffers are mapped, so that the host reaches them with no staging copy.
  bool maps_memory() const { return maps_memory_; }
  void set_maps_memory(bool maps) { maps_memory_ = maps; }

  /// The Target to compile for. The first successful call gets it from `decide`, which is how the
  /// engine runs its self-test, and later calls return the same value.
  Target target(Target (*decide)(Device&));

  OwnedFence make_fence() const;
  struct Semaphores {
    std::span<const TimelineValue> wait;
    std::span<const TimelineValue> signal;
  };
  /// `fence` may be null, and must not be pending.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence,
              const Semaphores& semaphores = {});
  /// Whether `wait` would return, or throw, at once.
  bool is_over(VkFence fence) const;
  void wait(VkFence fence);

  /// The pool of all command buffers, and the lock that any use of it needs, recording included.
  VkCommandPool command_pool() const { return command_pool_.get(); }
  std::mutex& command_mutex() { return command_mutex_; }

  void inject(Fault fault, int skip);
  /// Whether a test has asked for `fault` to happen now.
  bool should_fail(Fault fault);

  struct Counts {
    std::atomic<std::int64_t> allocations, live_bytes, uploaded_bytes, recordings, submits,
        pipelines, peak_bytes, downloaded_bytes;
  };
  Counts& counts() { return counts_; }

  /// The application's buffers that tensors view.
  struct Borrowed {
    std::mutex mutex;
    std::map<VkBuffer, std::weak_ptr<DeviceMemory>> memories;
  };
  Borrowed& borrowed() { return borrowed_; }

 private:
  /// The logical device and its allocator. The other members need these in their destructors, so
  /// the Connection is declared before them.
  struct Connection {
    Connection() = default;
    ~Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    Driver driver;
    bool owned = false;
    VmaAllocator_T* allocator = nullptr;
  };

  /// Semaphores and their values, in the separate arrays that Vulkan takes.
  struct Timelines {
    void assign(std::span<const TimelineValue> given);
    std::vector<VkSemaphore> semaphores;
    std::vector<std::uint64_t> values;
  };

  void connect();
  void create_shared_objects();
  void create_allocator();
  /// Throws as `check` does, and also records it if the device was lost.
  void note(VkResult result, std::string_view call);

  int index_;
  Adapter adapter_;
  Connection connection_;
  Counts counts_{};
  std::atomic<bool> lost_{false};
  std::atomic<bool> maps_memory_{false};
  std::atomic<Fault> fault_{Fault::none};
  std::atomic<int> chances_to_skip_{0};
  Borrowed borrowed_;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex own_queue_mutex_;
  std::mutex* queue_mutex_ = &own_queue_mutex_;  ///< It also guards the next three.
  Timelines waits_;
  Timelines signals_;
  std::vector<VkPipelineStageFlags> wait_stages_;
  std::mutex command_mutex_;
  std::mutex target_mutex_;
  std::optional<Target> target_;
  OwnedCommandPool command_pool_;
  std::unique_ptr<PipelineLibrary> pipelines_;
  std::unique_ptr<Stager> stager_;
};

/// The device of that number, which stays open. One of Andon's own that was lost is opened afresh.
std::shared_ptr<Device> open_device(int index);

}  // namespace andon::runtime::vulkan
