#include "runtime/vulkan/submission_slot.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/vulkan/stager.hpp"
#include "support/checked.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Up to this much travels in the kernels' own submit. Beyond it a submit's cost no longer shows,
/// and the Stager overlaps the host's copying with the device's.
constexpr std::int64_t kMostStagedBytes = 4 << 20;
constexpr std::int64_t kStagingAlignment = 256;

}  // namespace

SubmissionSlot::SubmissionSlot(Device& device, std::int64_t max_allocation_bytes)
    : device_(device),
      max_allocation_bytes_(max_allocation_bytes),
      fence_(device.make_fence()),
      upload_commands_(device),
      download_commands_(device) {}

void SubmissionSlot::begin() {
  staged_bytes_ = 0;
  uploads_.clear();
  downloads_.clear();
}

void SubmissionSlot::grow(Buffer& buffer, std::int64_t bytes, Placement placement,
                          std::string_view what) {
  if (bytes <= buffer.bytes()) return;
  check_allocation(bytes, max_allocation_bytes_, what);
  // A margin, so that a size that creeps up doesn't allocate on every call.
  const std::int64_t roomy = std::min(buffer.bytes() + buffer.bytes() / 4, max_allocation_bytes_);
  buffer = {};  // Free the old buffer first, since there may not be room for both.
  buffer = Buffer(device_, std::max(bytes, roomy), placement, what);
}

const Buffer& SubmissionSlot::arena(std::int64_t bytes) {
  grow(arena_, bytes, Placement::device, "the plan's scratch memory");
  return arena_;
}

const Buffer& SubmissionSlot::port_copy(std::size_t port, std::size_t bytes,
                                        std::string_view what) {
  if (port >= port_copies_.size()) port_copies_.resize(port + 1);
  grow(port_copies_[port], static_cast<std::int64_t>(bytes), Placement::device, what);
  return port_copies_[port];
}

std::int64_t SubmissionSlot::reserve_staging(std::size_t bytes) {
  const std::int64_t end =
      staged_bytes_ + round_up(static_cast<std::int64_t>(bytes), kStagingAlignment);
  if (end > std::min(kMostStagedBytes, max_allocation_bytes_)) return -1;
  return std::exchange(staged_bytes_, end);
}

std::uint64_t SubmissionSlot::stage_input(std::size_t port, std::span<const std::byte> bytes) {
  if (!bytes.empty()) uploads_.push_back({port, bytes, reserve_staging(bytes.size())});
  return port_copy(port, bytes.size(), "an input").address();
}

std::uint64_t SubmissionSlot::stage_output(std::size_t port, std::span<std::byte> bytes) {
  if (!bytes.empty()) downloads_.push_back({port, bytes, reserve_staging(bytes.size())});
  return port_copy(port, bytes.size(), "an output").address();
}

VkCommandBuffer SubmissionSlot::stage_uploads() {
  bool any_staged = false;
  for (const auto& [port, host, staged_at] : uploads_) {
    if (staged_at < 0) {
      device_.stager().upload(port_copies_[port], 0, host);
    } else {
      std::memcpy(staging_.mapped() + staged_at, host.data(), host.size());
      device_.counts().uploaded_bytes += std::ssize(host);
      any_staged = true;
    }
  }
  if (!any_staged) return VK_NULL_HANDLE;
  upload_commands_.record([&](const Recorder& recorder) {
    for (const auto& [port, host, staged_at] : uploads_) {
      if (staged_at < 0) continue;
      recorder.copy(
          {staging_.handle(), staged_at, port_copies_[port].handle(), 0, std::ssize(host)});
    }
    recorder.barrier(Hazard::copy_to_kernel);
  });
  return upload_commands_.handle();
}

VkCommandBuffer SubmissionSlot::stage_downloads() {
  if (std::ranges::all_of(downloads_, [](const auto& each) { return each.staged_at < 0; })) {
    return VK_NULL_HANDLE;
  }
  download_commands_.record([&](const Recorder& recorder) {
    recorder.barrier(Hazard::kernel_to_copy);
    for (const auto& [port, host, staged_at] : downloads_) {
      if (staged_at < 0) continue;
      recorder.copy(
          {port_copies_[port].handle(), 0, staging_.handle(), staged_at, std::ssize(host)});
    }
    recorder.barrier(Hazard::copy_to_host);
  });
  return download_commands_.handle();
}

void SubmissionSlot::finish_downloads() {
  for (const auto& [port, host, staged_at] : downloads_) {
    if (staged_at < 0) {
      device_.stager().download(port_copies_[port], 0, host);
    } else {
      std::memcpy(host.data(), staging_.mapped() + staged_at, host.size());
    }
  }
}

void SubmissionSlot::execute(VkCommandBuffer kernels) {
  grow(staging_, staged_bytes_, Placement::host, "staging");
  std::array batch{stage_uploads(), kernels, stage_downloads()};
  const auto end = std::remove(batch.begin(), batch.end(), VK_NULL_HANDLE);
  device_.submit({batch.begin(), end}, fence_.get());
  device_.wait(fence_.get());
  finish_downloads();
}

}  // namespace andon::runtime::vulkan
