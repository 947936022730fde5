#include "runtime/strided.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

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

}  // namespace

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = checked_mul(strides[i], std::max<std::int64_t>(shape[i], 1));
  }
  return strides;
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

bool overlap(const Tensor& a, const Tensor& b) {
  if (TensorAccess::memory(a) != TensorAccess::memory(b)) return false;
  const auto bytes = [](const Tensor& tensor) {
    const Reach elements = reach(tensor.shape(), tensor.strides());
    const auto first = static_cast<std::int64_t>(TensorAccess::address(tensor));
    const int size = size_of(tensor.dtype());
    return Reach{first + elements.low * size, first + elements.high * size};
  };
  const Reach x = bytes(a);
  const Reach y = bytes(b);
  return std::max(x.low, y.low) < std::min(x.high, y.high);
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
  std::ranges::sort(axes, {}, &SortedAxis::stride);
  std::int64_t covered = 0;
  for (SortedAxis& axis : axes) {
    axis.inner_reach = covered;
    covered += axis.stride * axis.max_steps;
  }
  if (tensor.size() > covered + 1) return false;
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
