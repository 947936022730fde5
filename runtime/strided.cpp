#include "runtime/strided.hpp"

#include <algorithm>
#include <array>
#include <cstring>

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
  std::array<std::pair<std::int64_t, std::int64_t>, kMaxRank> axes{};
  for (int i = 0; i < tensor.rank(); ++i) {
    axes[i] = {std::abs(tensor.strides()[i]), tensor.shape()[i]};
  }
  std::ranges::sort(axes);
  std::int64_t covered = 1;
  for (const auto& [stride, count] : axes) {
    if (count <= 1) continue;
    if (stride < covered) return false;
    covered += stride * (count - 1);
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
