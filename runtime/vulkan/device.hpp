// An open device: its queue, its allocator, and what all of its users share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "runtime/vulkan/adapter.hpp"
#include "runtime/vulkan/probes.hpp"

struct VmaAllocator_T;

namespace andon::runtime::vulkan {

class PipelineLibrary;
class Stager;

/// Thread-safe. Whoever holds one of its objects must hold the device too.
class Device {
 public:
  explicit Device(int index);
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

  /// A device error after a fork or a loss. Call it before taking any lock.
  void require_usable() const;
  bool lost() const { return lost_; }

  /// What `decide` gave when this was first called.
  Target target(Target (*decide)(Device&));

  OwnedFence make_fence() const;
  /// `fence` must not be pending.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence);
  void wait(VkFence fence);

  /// The pool of all command buffers, and the lock that any use of it needs, recording included.
  VkCommandPool command_pool() const { return command_pool_.get(); }
  std::mutex& command_mutex() { return command_mutex_; }

  void inject(Fault fault, int skip);
  /// Whether this is the chance at which `fault` was to strike.
  bool strikes(Fault fault);

  struct Counts {
    std::atomic<std::int64_t> allocations, live_bytes, uploaded_bytes, recordings, submits,
        pipelines;
  };
  Counts& counts() { return counts_; }

 private:
  /// What every other member needs until it has been destroyed.
  struct Connection {
    Connection() = default;
    ~Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    Driver driver{};
    VmaAllocator_T* allocator = nullptr;
  };

  void connect();
  void create_allocator();
  /// As `check`, and remembers a loss.
  void note(VkResult result, std::string_view call);

  int index_;
  const Adapter& adapter_;
  Connection connection_;
  Counts counts_{};
  std::atomic<bool> lost_{false};
  std::atomic<Fault> fault_{Fault::none};
  std::atomic<int> chances_to_skip_{0};
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
  std::mutex command_mutex_;
  std::mutex target_mutex_;
  std::optional<Target> target_;
  OwnedCommandPool command_pool_;
  std::unique_ptr<PipelineLibrary> pipelines_;
  std::unique_ptr<Stager> stager_;
};

/// The device of that number, which stays open. One that was lost is opened afresh.
std::shared_ptr<Device> open_device(int index);

}  // namespace andon::runtime::vulkan
