#include "pool.hpp"

#include <algorithm>

#include "andon/error.hpp"

namespace andon::python {
namespace {

/// As the device's own allocations are, so that kernels can use their widest loads.
constexpr std::int64_t kBlockAlignment = 256;
constexpr std::int64_t kLargestSmallBlock = 1 << 20;
constexpr std::int64_t kSmallSegment = 2 << 20;
constexpr std::int64_t kLeastLargeSegment = 32 << 20;

std::int64_t next_multiple(std::int64_t bytes, std::int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

std::shared_ptr<const Tensor> Pool::allocate(std::int64_t bytes) {
  const std::int64_t length = next_multiple(std::max<std::int64_t>(bytes, 1), kBlockAlignment);
  const bool small = length <= kLargestSmallBlock;
  std::unique_lock lock(mutex_);
  const auto best = gaps_.lower_bound({small, length, 0, 0});
  const bool fits = best != gaps_.end() && std::get<0>(*best) == small;
  const auto [_, room, segment, offset] = fits ? *best : add_segment(length, small);
  auto block = std::make_unique<Tensor>(segments_.at(segment).memory.view({length}, {}, offset));
  remove_gap(segment, offset);
  if (room > length) add_gap(segment, offset + length, room - length);
  use_.allocated += length;
  use_.peak_allocated = std::max(use_.peak_allocated, use_.allocated);
  lock.unlock();
  return {block.release(), [this, segment, offset, length](const Tensor* freed) {
            delete freed;
            free(segment, offset, length);
          }};
}

Pool::Gap Pool::add_segment(std::int64_t bytes, bool small) {
  const std::int64_t roomy =
      small ? kSmallSegment : std::max(next_multiple(bytes, kSmallSegment), kLeastLargeSegment);
  Tensor memory;
  try {
    memory = reserve(roomy);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    drop_empty_segments();
    memory = reserve(bytes);
  }
  const std::int64_t number = next_segment_++;
  const std::int64_t length = memory.size();
  segments_.emplace(number, Segment{std::move(memory), small});
  use_.reserved += length;
  add_gap(number, 0, length);
  return {small, length, number, 0};
}

Tensor Pool::reserve(std::int64_t bytes) {
  if (limit_ > 0 && use_.reserved + bytes > limit_) {
    throw Error(ErrorKind::out_of_memory, "allocating " + std::to_string(bytes) +
                                              " bytes for a tensor would pass the limit of " +
                                              std::to_string(limit_) + " that was set");
  }
  try {
    return Tensor::empty(u8, {bytes}, device_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::limit) throw;
    throw Error(ErrorKind::out_of_memory, error.what());
  }
}

void Pool::add_gap(std::int64_t segment, std::int64_t offset, std::int64_t length) {
  Segment& owner = segments_.at(segment);
  owner.gaps.emplace(offset, length);
  gaps_.emplace(owner.small, length, segment, offset);
}

void Pool::remove_gap(std::int64_t segment, std::int64_t offset) {
  Segment& owner = segments_.at(segment);
  gaps_.erase({owner.small, owner.gaps.at(offset), segment, offset});
  owner.gaps.erase(offset);
}

void Pool::free(std::int64_t segment, std::int64_t offset, std::int64_t length) {
  const std::scoped_lock lock(mutex_);
  use_.allocated -= length;
  const auto& gaps = segments_.at(segment).gaps;
  if (const auto after = gaps.find(offset + length); after != gaps.end()) {
    length += after->second;
    remove_gap(segment, after->first);
  }
  if (auto before = gaps.lower_bound(offset); before != gaps.begin()) {
    --before;
    if (before->first + before->second == offset) {
      offset = before->first;
      length += before->second;
      remove_gap(segment, offset);
    }
  }
  add_gap(segment, offset, length);
}

void Pool::drop_empty_segments() {
  for (auto each = segments_.begin(); each != segments_.end();) {
    const Segment& segment = each->second;
    if (segment.gaps.empty() || segment.gaps.begin()->second != segment.memory.size()) {
      ++each;
      continue;
    }
    use_.reserved -= segment.memory.size();
    remove_gap(each->first, 0);
    each = segments_.erase(each);
  }
}

void Pool::release_unused() {
  const std::scoped_lock lock(mutex_);
  drop_empty_segments();
}

void Pool::set_limit(std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
}

Pool::Use Pool::use() const {
  const std::scoped_lock lock(mutex_);
  return use_;
}

void Pool::reset_peak() {
  const std::scoped_lock lock(mutex_);
  use_.peak_allocated = use_.allocated;
}

}  // namespace andon::python
