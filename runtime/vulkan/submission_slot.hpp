// A submission slot holds what one call in flight needs: its arena, its fence, and the device's
// copies of tensors that are on the host. It is kept from call to call.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {

/// The status words of a call that was started and not waited for. Whoever needs its slot next
/// collects them, so a caller that never waits holds up no other.
struct PendingStatus {
  const std::byte* on_device = nullptr;
  std::span<std::byte> on_host;
  std::atomic<bool> collected{false};
};

/// Hold the slot's mutex while using it. A call starts with `begin`, uses `arena`, `stage_input`
/// and `stage_output` as needed, and ends with `record_transfers`, and either `start` or
/// `execute` and `finish_downloads`. The slot's memory only grows and its commands are kept, so a
/// repeated call allocates and records nothing.
class SubmissionSlot {
 public:
  SubmissionSlot(Device& device, std::int64_t max_allocation_bytes);
  std::mutex& mutex() { return mutex_; }

  void begin();
  const Buffer& arena(std::int64_t bytes);
  /// Both give the address of the device's copy of a tensor on the host. `port` counts the inputs,
  /// then the outputs.
  std::uint64_t stage_input(std::size_t port, std::span<const std::byte> bytes);
  std::uint64_t stage_output(std::size_t port, std::span<std::byte> bytes);
  /// Records the copies through staging memory, unless the last call's commands serve.
  void record_transfers();
  /// Runs the uploads, `kernels` and the downloads, and waits for them. Each of `kernels` is a
  /// submission of its own.
  void execute(std::span<const VkCommandBuffer> kernels);
  /// Copies the outputs to the host's tensors.
  void finish_downloads();

  /// Submits the uploads and `kernels`, and doesn't wait. `status` must stay until `collect`.
  void start(std::span<const VkCommandBuffer> kernels, const SubmitOptions& options,
             PendingStatus& status);
  bool is_running() const { return pending_ != nullptr && !device_.is_over(fence_.get()); }
  bool holds(const PendingStatus& status) const { return pending_ == &status; }
  /// Waits for the call that was started, if there is one, and copies its status to the host.
  void collect();

 private:
  template <typename Byte>
  struct Transfer {
    std::size_t port = 0;
    std::span<Byte> host;
    /// The offset in `staging_`, or -1 if the Stager copies it: it is large, or needs no staging.
    std::int64_t staged_at = -1;
  };
  /// One copy between `staging_` and a port's buffer.
  struct StagedCopy {
    std::size_t port = 0;
    std::int64_t staged_at = 0;
    std::int64_t bytes = 0;
    bool operator==(const StagedCopy&) const = default;
  };
  /// The transfers in one direction.
  template <typename Byte>
  struct Transfers {
    explicit Transfers(Device& device) : commands(device) {}
    std::vector<Transfer<Byte>> tensors;
    std::vector<StagedCopy> copies;
    std::vector<StagedCopy> recorded;  ///< Those that `commands` makes.
    CommandBuffer commands;
  };

  void submit(std::span<const VkCommandBuffer> kernels, const SubmitOptions* options);
  void grow(Buffer& buffer, std::int64_t bytes, Placement placement, std::string_view what);
  template <typename Byte>
  std::uint64_t stage(Transfers<Byte>& transfers, std::size_t port, std::span<Byte> host,
                      std::string_view what);
  template <typename Byte, typename Write>
  void record_if_new(Transfers<Byte>& transfers, const Write& write);

  Device& device_;
  std::int64_t max_allocation_bytes_;
  std::mutex mutex_;
  OwnedFence fence_;
  Buffer arena_;
  std::vector<Buffer> port_copies_;
  Buffer staging_;
  std::int64_t staged_bytes_ = 0;
  Transfers<const std::byte> uploads_;
  Transfers<std::byte> downloads_;
  PendingStatus* pending_ = nullptr;
};

/// An executable's slots. Thread-safe.
class SubmissionSlots {
 public:
  SubmissionSlots(Device& device, std::int64_t max_allocation_bytes);
  std::size_t size() const { return slots_.size(); }
  SubmissionSlot& operator[](std::size_t index) { return slots_[index]; }

  /// Locks the first slot that is free, so that the later ones get memory only if calls overlap.
  /// If none is, it waits for the one that was taken longest ago.
  std::pair<std::size_t, std::unique_lock<std::mutex>> take();

 private:
  std::deque<SubmissionSlot> slots_;
  std::vector<std::atomic<std::uint64_t>> taken_at_;
  std::atomic<std::uint64_t> takings_{0};
};

}  // namespace andon::runtime::vulkan
