#include "codegen/planner/cpu_draft.hpp"

#include <algorithm>
#include <utility>

#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

/// Handing work to a thread that spins, and moving its data there, takes a few microseconds.
constexpr double kCyclesPerThread = 25'000;

void check_target(const CpuTarget& target) {
  const int bytes = target.vector_bytes;
  if (bytes != 16 && bytes != 32 && bytes != 64) {
    ir::fail(ErrorKind::limit, "the CPU target's vector_bytes is ", bytes,
             "; expected 16, 32 or 64");
  }
  if (target.vector_registers < 8) {
    ir::fail(ErrorKind::limit, "the CPU target's vector_registers is ", target.vector_registers,
             "; expected at least 8");
  }
}

}  // namespace

std::int64_t padded_row(std::int64_t columns) {
  return (ir::ceil_div(columns, kLineWords) | 1) * kLineWords;
}

std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t multiple) {
  extent = std::max<std::int64_t>(extent, 1);
  const std::int64_t blocks = ir::ceil_div(extent, std::max(most, multiple));
  return ir::round_up(ir::ceil_div(extent, blocks), multiple);
}

CpuDraft::CpuDraft(const ScheduleRequest& request)
    : request(request),
      kernel(request.kernel),
      target(request.target.cpu),
      lanes(target.vector_bytes / 4) {
  check_target(target);
  choices.arguments.reserve(request.parameters.size() + 16);
  choices.arguments.assign(request.parameters.begin(), request.parameters.end());
  choices.block.resize(kernel.extents.size());
  variant_ = request.wide_offsets ? "wide" : "narrow";
}

void CpuDraft::note(std::int64_t choice) {
  variant_ += ' ';
  ir::append(variant_, choice);
}

double CpuDraft::outer(int axis) const {
  double count = 1;
  for (int below = 0; below < axis; ++below) count *= static_cast<double>(extent(below));
  return count;
}

ir::Dim CpuDraft::sized(std::int64_t value, std::int64_t multiple) {
  if (kernel.parameters == 0) return baked(value);
  choices.arguments.push_back(value);
  return {fixed(multiple), static_cast<int>(choices.arguments.size()) - 1};
}

void CpuDraft::cut(int axis, std::int64_t size, std::int64_t multiple) {
  choices.block[axis] = sized(size, multiple);
  choices.tasks = ir::checked_mul(choices.tasks, ir::ceil_div(extent(axis), size));
}

void CpuDraft::cut_singly(int end, int except) {
  for (int axis = 0; axis < end; ++axis) {
    if (axis == except) continue;
    choices.block[axis] = {1};
    choices.tasks = ir::checked_mul(choices.tasks, extent(axis));
  }
}

int CpuDraft::take_threads(double cycles) {
  const double most = std::max(request.threads, 1);
  choices.threads = static_cast<int>(std::clamp(cycles / kCyclesPerThread, 1.0, most));
  return choices.threads;
}

ir::Dim CpuDraft::reserve(std::int64_t bytes) {
  const std::int64_t end = choices.local_bytes + ir::round_up(bytes, kCacheLine);
  return sized(std::exchange(choices.local_bytes, end), kCacheLine);
}

CpuBuffer CpuDraft::matrix(std::int64_t rows, std::int64_t columns, bool columns_are_fixed) {
  const std::int64_t row = padded_row(columns);
  const ir::Dim at = reserve(4 * rows * row);
  return {at, columns_are_fixed ? baked(row) : sized(row, kLineWords)};
}

std::vector<StagedLoad> CpuDraft::stage(const std::vector<ir::ExprId>& loads, std::int64_t rows,
                                        std::int64_t columns) {
  std::vector<StagedLoad> staged;
  staged.reserve(loads.size());
  for (const ir::ExprId load : loads) staged.push_back({fixed(load), matrix(rows, columns, true)});
  return staged;
}

Schedule CpuDraft::finish(std::string method, const Tiling& tiling) {
  choices.threads = static_cast<int>(std::clamp<std::int64_t>(choices.tasks, 1, choices.threads));
  Schedule schedule;
  schedule.method = std::move(method);
  schedule.tiling = tiling;
  schedule.wide_offsets = request.wide_offsets;
  schedule.workspace_bytes = choices.shared_bytes + choices.threads * choices.local_bytes;
  schedule.variant = std::move(variant_);
  schedule.cpu = std::make_shared<const CpuChoices>(std::move(choices));
  return schedule;
}

Schedule schedule_for_cpu(const ScheduleRequest& request) {
  CpuDraft draft(request);
  const auto& body = request.kernel.body;
  if (std::holds_alternative<ir::MapBody>(body)) return schedule_cpu_map(draft);
  if (std::holds_alternative<ir::MatmulBody>(body)) return schedule_cpu_matmul(draft);
  if (std::holds_alternative<ir::AttentionBody>(body)) return schedule_cpu_attention(draft);
  return schedule_cpu_rows(draft);
}

}  // namespace andon::planner
