// A caching allocator of one Vulkan device's memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include "andon/tensor.hpp"

namespace andon::python {

/// Takes segments from the device, and cuts blocks from them by best fit. Freed neighbours merge.
/// Thread-safe. It must outlive its blocks.
class Pool {
 public:
  struct Use {
    std::int64_t allocated = 0;  ///< The bytes in blocks.
    std::int64_t peak_allocated = 0;
    std::int64_t reserved = 0;  ///< The bytes in segments.
  };

  explicit Pool(std::string device) : device_(std::move(device)) {}

  /// A u8 tensor of at least `bytes`, which goes back to the pool with its last reference.
  std::shared_ptr<const Tensor> allocate(std::int64_t bytes);
  /// Gives the device back the segments that hold no block.
  void release_unused();
  /// The segments may not exceed this many bytes in all. 0 means no limit but the device's.
  void set_limit(std::int64_t bytes);

  const std::string& device() const { return device_; }
  Use use() const;
  void reset_peak();

 private:
  struct Segment {
    Tensor memory;
    /// Small blocks have segments of their own, so that none keeps a large one from being freed.
    bool small = false;
    std::map<std::int64_t, std::int64_t> gaps{};  ///< The length of each, by its offset.
  };
  /// A free range: whether it is for small blocks, its length, its segment and its offset.
  using Gap = std::tuple<bool, std::int64_t, std::int64_t, std::int64_t>;

  Gap add_segment(std::int64_t bytes, bool small);
  Tensor reserve(std::int64_t bytes);
  void add_gap(std::int64_t segment, std::int64_t offset, std::int64_t length);
  void remove_gap(std::int64_t segment, std::int64_t offset);
  void free(std::int64_t segment, std::int64_t offset, std::int64_t length);
  void drop_empty_segments();

  std::string device_;
  mutable std::mutex mutex_;
  std::map<std::int64_t, Segment> segments_;
  std::int64_t next_segment_ = 0;
  std::set<Gap> gaps_;
  Use use_;
  std::int64_t limit_ = 0;
};

}  // namespace andon::python
