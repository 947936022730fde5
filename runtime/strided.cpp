#include "runtime/strided.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "andon/quantize.hpp"
#include "ir/types/number.hpp"
#include "runtime/device_memory.hpp"
#include "support/checked.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"

namespace andon::runtime {
namespace {

/// One axis of a copy, with its steps in bytes.
struct Run {
  std::int64_t count = 1;
  std::int64_t to_step = 0;
  std::int64_t from_step = 0;
};

template <std::size_t Bytes>
void copy_run(std::byte* to, const std::byte* from, const Run& run) {
  for (std::int64_t i = 0; i < run.count; ++i) {
    std::memcpy(to + i * run.to_step, from + i * run.from_step, Bytes);
  }
}

void copy_run(std::byte* to, DType to_type, const std::byte* from, DType from_type,
              const Run& run) {
  const int bytes = size_of(to_type);
  if (to_type != from_type) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      const ir::Number value = ir::load_number(from + i * run.from_step, from_type);
      ir::store_number(to + i * run.to_step, to_type, ir::convert(value, from_type, to_type));
    }
  } else if (run.to_step == bytes && run.from_step == bytes) {
    std::memcpy(to, from, static_cast<std::size_t>(run.count * bytes));
  } else if (bytes >= 4) {
    (bytes == 4 ? copy_run<4> : copy_run<8>)(to, from, run);
  } else {
    (bytes == 2 ? copy_run<2> : copy_run<1>)(to, from, run);
  }
}

/// The axes of a copy, innermost first. Adjacent axes are merged where both tensors' strides allow
/// it.
std::vector<Run> runs_of(const Tensor& to, const Tensor& from) {
  std::vector<Run> runs;
  for (int axis = to.rank(); axis-- > 0;) {
    if (to.shape()[axis] == 1) continue;
    const Run run{to.shape()[axis], to.strides()[axis] * size_of(to.dtype()),
                  from.strides()[axis] * size_of(from.dtype())};
    if (!runs.empty() && run.to_step == runs.back().to_step * runs.back().count &&
        run.from_step == runs.back().from_step * runs.back().count) {
      runs.back().count *= run.count;
    } else {
      runs.push_back(run);
    }
  }
  if (runs.empty()) runs.emplace_back();
  return runs;
}

/// One of a tensor's axes, in a list of increasing positive strides.
struct SortedAxis {
  std::int64_t stride = 0;
  std::int64_t max_steps = 0;
  std::int64_t inner_reach = 0;  ///< How far the axes before it can move, together.
};

/// Sorts the axes and sets their `inner_reach`. Returns how far all of them can move together.
std::int64_t sort_by_stride(std::span<SortedAxis> axes) {
  std::ranges::sort(axes, {}, &SortedAxis::stride);
  std::int64_t covered = 0;
  for (SortedAxis& axis : axes) {
    axis.inner_reach = covered;
    covered += axis.stride * axis.max_steps;
  }
  return covered;
}

/// Whether steps along `axes`, forwards or backwards, can add up to `distance` elements.
bool can_move_by(std::span<const SortedAxis> axes, std::int64_t distance) {
  if (axes.empty()) return distance == 0;
  const SortedAxis& axis = axes.back();
  const std::int64_t least = std::max(-axis.max_steps, (distance - axis.inner_reach) / axis.stride);
  const std::int64_t most = std::min(axis.max_steps, (distance + axis.inner_reach) / axis.stride);
  for (std::int64_t steps = least; steps <= most; ++steps) {
    if (can_move_by(axes.first(axes.size() - 1), distance - steps * axis.stride)) return true;
  }
  return false;
}

/// Whether steps forwards along `axes` can add up to `distance`.
bool can_advance_by(std::span<const SortedAxis> axes, std::int64_t distance) {
  if (axes.empty()) return distance == 0;
  std::int64_t divisor = 0;
  for (const SortedAxis& axis : axes) divisor = std::gcd(divisor, axis.stride);
  if (distance % divisor != 0) return false;
  const SortedAxis& axis = axes.back();
  const std::int64_t least =
      ceil_div(std::max<std::int64_t>(distance - axis.inner_reach, 0), axis.stride);
  const std::int64_t most = std::min(axis.max_steps, distance / axis.stride);
  for (std::int64_t steps = least; steps <= most; ++steps) {
    if (can_advance_by(axes.first(axes.size() - 1), distance - steps * axis.stride)) return true;
  }
  return false;
}

}  // namespace

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = checked_mul(strides[i], std::max<std::int64_t>(shape[i], 1));
  }
  return strides;
}

Dims index_at(const Tensor& tensor, std::int64_t position) {
  Dims index(tensor.shape().size());
  for (std::size_t axis = index.size(); axis-- > 0; position /= tensor.shape()[axis]) {
    index[axis] = position % tensor.shape()[axis];
  }
  return index;
}

Reach reach(const Dims& shape, const Dims& strides) {
  Reach reach{0, 1};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0) return {};
    std::int64_t& end = strides[i] < 0 ? reach.low : reach.high;
    end = checked_add(end, checked_mul(shape[i] - 1, strides[i]));
  }
  return reach;
}

Reach byte_span(const Tensor& tensor) {
  const Reach elements = reach(tensor.shape(), tensor.strides());
  const auto first = static_cast<std::int64_t>(TensorAccess::address(tensor));
  if (TensorAccess::quantization(tensor) != nullptr)
    return {first, first + std::ssize(blocks_of(tensor))};
  const int size = size_of(tensor.dtype());
  return {first + elements.low * size, first + elements.high * size};
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (TensorAccess::memory(a) != TensorAccess::memory(b)) return false;
  const Reach x = byte_span(a);
  const Reach y = byte_span(b);
  return std::max(x.low, y.low) < std::min(x.high, y.high);
}

bool share_bytes(const Tensor& a, const Tensor& b) {
  if (!overlap(a, b)) return false;
  // A byte is shared if steps up from a's lowest byte and steps down from b's highest can meet.
  // Counting in the largest unit that both are aligned to leaves the fewest steps to try.
  const std::int64_t bytes = byte_span(b).high - byte_span(a).low;
  const std::int64_t unit = std::gcd(bytes, std::gcd(size_of(a.dtype()), size_of(b.dtype())));
  std::array<SortedAxis, 2 * kMaxRank + 1> storage{};
  std::size_t count = 0;
  const auto add_axis = [&](std::int64_t stride, std::int64_t max_steps) {
    if (stride == 0 || max_steps == 0) return;
    const std::span known(storage.data(), count);
    if (const auto same = std::ranges::find(known, stride, &SortedAxis::stride);
        same != known.end()) {
      same->max_steps += max_steps;
    } else {
      storage[count++] = {stride, max_steps};
    }
  };
  for (const Tensor* tensor : {&a, &b}) {
    const std::int64_t width = size_of(tensor->dtype()) / unit;
    add_axis(1, width - 1);
    for (int i = 0; i < tensor->rank(); ++i) {
      if (tensor->shape()[i] > 1)
        add_axis(std::abs(tensor->strides()[i]) * width, tensor->shape()[i] - 1);
    }
  }
  const std::span axes(storage.data(), count);
  sort_by_stride(axes);
  return can_advance_by(axes, bytes / unit - 1);
}

bool has_distinct_elements(const Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  std::array<SortedAxis, kMaxRank> storage{};
  std::size_t count = 0;
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.shape()[i] == 1) continue;
    if (tensor.strides()[i] == 0) return false;
    storage[count++] = {std::abs(tensor.strides()[i]), tensor.shape()[i] - 1};
  }
  const std::span axes(storage.data(), count);
  if (tensor.size() > sort_by_stride(axes) + 1) return false;
  // Two indices collide if the inner axes can undo some steps along the outermost in which they
  // differ. In the usual layouts, one step already goes beyond their reach.
  for (std::size_t outer = 0; outer < count; ++outer) {
    const SortedAxis& axis = axes[outer];
    const std::int64_t most = std::min(axis.max_steps, axis.inner_reach / axis.stride);
    for (std::int64_t steps = 1; steps <= most; ++steps) {
      if (can_move_by(axes.first(outer), steps * axis.stride)) return false;
    }
  }
  return true;
}

void copy_elements(const Tensor& to, const Tensor& from) {
  const DefaultFloatState float_state;
  if (to.size() == 0) return;
  const std::vector<Run> runs = runs_of(to, from);
  auto* const target = static_cast<std::byte*>(to.data());
  const auto* const source = static_cast<const std::byte*>(from.data());
  Dims at(runs.size());
  std::int64_t to_offset = 0;
  std::int64_t from_offset = 0;
  for (std::size_t axis = 0; axis < runs.size();) {
    copy_run(target + to_offset, to.dtype(), source + from_offset, from.dtype(), runs[0]);
    for (axis = 1; axis < runs.size(); ++axis) {
      const bool wraps = ++at[axis] == runs[axis].count;
      const std::int64_t steps = wraps ? 1 - runs[axis].count : 1;
      to_offset += steps * runs[axis].to_step;
      from_offset += steps * runs[axis].from_step;
      if (!wraps) break;
      at[axis] = 0;
    }
  }
}

}  // namespace andon::runtime
