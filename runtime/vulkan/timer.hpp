#pragma once

#include <cstdint>
#include <vector>

#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {

/// Timestamps within a command buffer. On a queue that has none, every interval is 0.
class Timer {
 public:
  Timer(Device& device, std::size_t marks);
  /// Record this before the first mark. Every one of the marks must then be recorded.
  void reset(const Recorder& recorder) const;
  void mark(const Recorder& recorder, std::size_t index) const;
  /// Fetches the marks of a run that has finished.
  void read();
  double seconds(std::size_t from, std::size_t to) const;

 private:
  Device& device_;
  std::vector<std::uint64_t> ticks_;
  OwnedQueryPool pool_;
};

}  // namespace andon::runtime::vulkan
