#include "codegen/cpu/schedule/schedule_builder.hpp"

#include <algorithm>
#include <utility>

#include "support/checked.hpp"
#include "support/fields.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// A thread is worth using only for this much work, since handing it a task and moving the data to
/// its core take a few microseconds even when it is already spinning.
constexpr double kCyclesPerThread = 25'000;

void check_target(const CpuTarget& target) {
  const int bytes = target.vector_bytes;
  if (bytes != 16 && bytes != 32 && bytes != 64) {
    fail(ErrorKind::limit, "the CPU target's vector_bytes is ", bytes, "; expected 16, 32 or 64");
  }
  if (target.vector_registers < 8) {
    fail(ErrorKind::limit, "the CPU target's vector_registers is ", target.vector_registers,
         "; expected at least 8");
  }
}

}  // namespace

SizedKernel::SizedKernel(const ScheduleRequest& request)
    : request(request),
      kernel(request.kernel),
      target(request.target.cpu),
      lanes(target.vector_bytes / 4) {
  check_target(target);
}

std::int64_t SizedKernel::positions(int end, int except) const {
  std::int64_t count = 1;
  for (int axis = 0; axis < end; ++axis) {
    if (axis != except) count = checked_mul(count, extent(axis));
  }
  return count;
}

double SizedKernel::volume(int end) const {
  double count = 1;
  for (int axis = 0; axis < end; ++axis) count *= static_cast<double>(extent(axis));
  return count;
}

int SizedKernel::threads_for(double cycles) const {
  const double most = std::max(request.threads, 1);
  return static_cast<int>(std::clamp(cycles / kCyclesPerThread, 1.0, most));
}

ScheduleBuilder::ScheduleBuilder(const SizedKernel& sized, int threads) : sized_(sized) {
  const ScheduleRequest& request = sized.request;
  choices.code.wide_offsets = request.wide_offsets;
  choices.code.task_shape.resize(sized.kernel.extents.size());
  choices.arguments.reserve(request.parameters.size() + 16);
  choices.arguments.assign(request.parameters.begin(), request.parameters.end());
  choices.threads = threads;
}

ir::Dim ScheduleBuilder::argument(std::int64_t value, std::int64_t multiple) {
  if (sized_.kernel.parameters == 0) return {value};
  choices.arguments.push_back(value);
  return {multiple, static_cast<int>(choices.arguments.size()) - 1};
}

void ScheduleBuilder::partition(int axis, std::int64_t count, std::int64_t size,
                                std::int64_t multiple) {
  choices.code.task_shape[axis] = argument(size, multiple);
  choices.tasks = checked_mul(choices.tasks, count);
}

void ScheduleBuilder::partition_batch(int end, int except) {
  for (int axis = 0; axis < end; ++axis) {
    if (axis != except) choices.code.task_shape[axis] = {1};
  }
  choices.tasks = checked_mul(choices.tasks, sized_.positions(end, except));
}

void ScheduleBuilder::share(std::int64_t parts) {
  choices.code.parts = argument(parts, 1);
  choices.tasks = checked_mul(choices.tasks, parts);
}

ir::Dim ScheduleBuilder::allocate(std::int64_t bytes) {
  const std::int64_t end = choices.local_bytes + round_up(bytes, kCacheLine);
  return argument(std::exchange(choices.local_bytes, end), kCacheLine);
}

ScratchMatrix ScheduleBuilder::matrix(std::int64_t rows, std::int64_t columns,
                                      bool columns_are_constant) {
  const std::int64_t stride = padded_row(columns);
  const ir::Dim offset = allocate(4 * rows * stride);
  return {offset, columns_are_constant ? ir::Dim{stride} : argument(stride, kLineWords)};
}

std::vector<StagedLoad> ScheduleBuilder::stage(const std::vector<ir::ExprId>& loads,
                                               std::int64_t rows, std::int64_t columns) {
  std::vector<StagedLoad> staged;
  staged.reserve(loads.size());
  for (const ir::ExprId load : loads) staged.push_back({load, matrix(rows, columns, true)});
  return staged;
}

Schedule ScheduleBuilder::finish(std::string method, const Tiling& tiling) {
  choices.code.argument_count = static_cast<int>(choices.arguments.size());
  choices.code.has_pack_function = choices.packed_bytes > 0;
  choices.threads = static_cast<int>(std::clamp<std::int64_t>(choices.tasks, 1, choices.threads));

  Schedule schedule;
  schedule.method = std::move(method);
  schedule.tiling = tiling;
  schedule.wide_offsets = choices.code.wide_offsets;
  schedule.workspace_bytes = choices.shared_bytes + choices.threads * choices.local_bytes;
  schedule.variant.reserve(192);
  append_key(schedule.variant, choices.code);
  schedule.cpu = std::make_shared<const CpuChoices>(std::move(choices));
  return schedule;
}

std::int64_t padded_row(std::int64_t columns) {
  return (ceil_div(columns, kLineWords) | 1) * kLineWords;
}

std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t multiple) {
  extent = std::max<std::int64_t>(extent, 1);
  const std::int64_t blocks = ceil_div(extent, std::max(most, multiple));
  return round_up(ceil_div(extent, blocks), multiple);
}

}  // namespace andon::codegen::cpu
