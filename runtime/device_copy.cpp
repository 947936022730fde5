// A device copies regions of consecutive bytes. So each copy is first put in the order in which the
// strided tensor lies in memory, which makes its regions as long as they can be.
#include "runtime/device_copy.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "runtime/device_memory.hpp"
#include "runtime/strided.hpp"

namespace andon::runtime {
namespace {

/// A region is taken to cost the device as much as moving this many bytes to the host does.
constexpr std::int64_t kBytesWorthARegion = 256;
/// Bounds the memory of a command buffer.
constexpr std::size_t kRegionsPerSubmit = 4096;

std::int64_t byte_offset(const Tensor& tensor) {
  return static_cast<std::int64_t>(TensorAccess::address(tensor));
}

std::span<std::byte> dense_bytes(const Tensor& dense) {
  return {static_cast<std::byte*>(dense.data()),
          static_cast<std::size_t>(dense.size() * size_of(dense.dtype()))};
}

Tensor dense_like(const Tensor& tensor) {
  return TensorAccess::allocate(tensor.dtype(), tensor.shape(),
                                TensorAccess::memory(tensor)->device());
}

/// `tensor` with its axes sorted and reversed so that the strides of `leader`, which has the same
/// shape, are positive and decreasing.
Tensor in_order_of(const Tensor& leader, const Tensor& tensor) {
  std::vector<int> axes(leader.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](int axis) { return leader.shape()[axis] == 1; });
  std::ranges::stable_sort(axes, {}, [&](int axis) { return -std::abs(leader.strides()[axis]); });
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
  for (const int axis : axes) {
    const bool reversed = leader.strides()[axis] < 0;
    const std::int64_t stride = tensor.strides()[axis];
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(reversed ? -stride : stride);
    if (reversed) offset += (shape.back() - 1) * stride;
  }
  return tensor.view(std::move(shape), std::move(strides), offset);
}

/// The innermost axes that are row-major in two tensors, and so make one region.
struct RegionShape {
  RegionShape(const Tensor& a, const Tensor& b) : outer_axes(a.rank()) {
    std::int64_t elements = 1;
    for (; outer_axes > 0; --outer_axes) {
      if (a.strides()[outer_axes - 1] != elements || b.strides()[outer_axes - 1] != elements) break;
      elements *= a.shape()[outer_axes - 1];
    }
    count = a.size() / elements;
    bytes = elements * size_of(a.dtype());
  }
  int outer_axes;
  std::int64_t count = 0;
  std::int64_t bytes = 0;
};

void copy_on_device(const Tensor& to, const Tensor& from) {
  const RegionShape shape(to, from);
  // The regions of one submit must not write to the same bytes.
  const std::size_t batch = has_distinct_elements(to) ? kRegionsPerSubmit : 1;
  std::vector<CopyRegion> regions;
  for (std::int64_t number = 0; number < shape.count; ++number) {
    CopyRegion region{byte_offset(from), byte_offset(to), shape.bytes};
    std::int64_t rest = number;
    for (int axis = shape.outer_axes; axis-- > 0; rest /= to.shape()[axis]) {
      const std::int64_t bytes = rest % to.shape()[axis] * size_of(to.dtype());
      region.from += bytes * from.strides()[axis];
      region.to += bytes * to.strides()[axis];
    }
    regions.push_back(region);
    if (regions.size() < batch && number + 1 < shape.count) continue;
    TensorAccess::memory(to)->copy(*TensorAccess::memory(from), regions);
    regions.clear();
  }
}

/// `to` must be in memory order.
void upload_view(const Tensor& to, const Tensor& from) {
  const Tensor dense = to.is_contiguous() ? to : dense_like(to);
  TensorAccess::memory(dense)->upload(byte_offset(dense), dense_bytes(from.contiguous()));
  if (!to.is_contiguous()) copy_on_device(to, dense);
}

/// `from` must be in memory order.
void download_view(const Tensor& to, const Tensor& from) {
  if (from.is_contiguous() && to.is_contiguous()) {
    TensorAccess::memory(from)->download(byte_offset(from), dense_bytes(to));
    return;
  }
  // Short gaps take less time to read and discard than to step over.
  const std::int64_t span = reach(from.shape(), from.strides()).high;
  const std::int64_t gap_bytes = (span - from.size()) * size_of(from.dtype());
  Tensor source = from;
  if (gap_bytes > RegionShape(from, from).count * kBytesWorthARegion) {
    source = dense_like(from);
    copy_on_device(source, from);
  }
  const Tensor staged = Tensor::empty(from.dtype(), {reach(source.shape(), source.strides()).high});
  TensorAccess::memory(source)->download(byte_offset(source), dense_bytes(staged));
  copy_elements(to, staged.view(source.shape(), source.strides()));
}

/// Whether a copy between device tensors is best left to the device. The alternative is a trip
/// through the host, which can rearrange the elements so that they form longer regions.
bool stays_on_device(const Tensor& to, const Tensor& from) {
  if (TensorAccess::memory(to)->device() != TensorAccess::memory(from)->device()) return false;
  const std::int64_t bytes = RegionShape(to, from).bytes;
  return bytes >= std::min(kBytesWorthARegion, RegionShape(to, to).bytes);
}

}  // namespace

void copy_with_device(const Tensor& to, const Tensor& from) {
  const Tensor& leader = to.on_host() ? from : to;
  const Tensor target = in_order_of(leader, to);
  const Tensor source = in_order_of(leader, from);
  if (target.on_host()) {
    download_view(target, source);
  } else if (!source.on_host() && stays_on_device(target, source)) {
    copy_on_device(target, source);
  } else {
    upload_view(target, source.to("cpu"));
  }
}

void copy_regions(const Tensor& to, const Tensor& from, std::span<const CopyRegion> regions) {
  if (to.on_host()) {
    for (const CopyRegion& region : regions) {
      std::memcpy(static_cast<std::byte*>(to.data()) + (region.to - byte_offset(to)),
                  static_cast<const std::byte*>(from.data()) + (region.from - byte_offset(from)),
                  static_cast<std::size_t>(region.bytes));
    }
    return;
  }
  for (std::size_t done = 0; done < regions.size(); done += kRegionsPerSubmit) {
    const std::size_t count = std::min(kRegionsPerSubmit, regions.size() - done);
    TensorAccess::memory(to)->copy(*TensorAccess::memory(from), regions.subspan(done, count));
  }
}

}  // namespace andon::runtime
