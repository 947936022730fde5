#include "runtime/vulkan/barriers.hpp"

#include <algorithm>

#include "codegen/planner/gpu_choices.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Past this many open uses a barrier costs nothing to speak of, and it keeps the search linear.
constexpr std::size_t kMostOpenUses = 256;
constexpr int kArena = -1;

struct Use {
  int memory = kArena;  ///< Or the plan's buffer, for an output.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool writes = false;
};

bool conflict(const Use& a, const Use& b) {
  return (a.writes || b.writes) && a.memory == b.memory && a.begin < b.end && b.begin < a.end;
}

/// Inputs, weights and constants are left out, since nothing writes them.
std::vector<Use> uses_of(const planner::SizedPlan& sized, std::size_t index) {
  const ir::Step& step = sized.plan->steps[index];
  std::vector<Use> uses;
  for (std::size_t i = 0; i < step.buffers.size(); ++i) {
    const auto buffer = static_cast<std::size_t>(step.buffers[i]);
    const planner::SizedBuffer& place = sized.buffers[buffer];
    const bool writes = step.kernel->buffers[i].written;
    const ir::BufferKind kind = sized.plan->buffers[buffer].kind;
    if (kind == ir::BufferKind::scratch) {
      uses.push_back({kArena, place.offset, place.offset + place.bytes, writes});
    } else if (kind == ir::BufferKind::output) {
      uses.push_back({step.buffers[i], 0, place.bytes, writes});
    }
  }
  const planner::SizedStep& at_size = sized.steps[index];
  if (const std::int64_t bytes = at_size.schedule.workspace_bytes; bytes > 0) {
    uses.push_back({kArena, at_size.workspace_offset, at_size.workspace_offset + bytes, true});
  }
  return uses;
}

bool has_barrier_within(const planner::GpuChoices& choices) {
  return choices.passes.size() > 1 && std::any_of(choices.passes.begin() + 1, choices.passes.end(),
                                                  [](const auto& pass) { return pass.waits; });
}

}  // namespace

std::vector<bool> place_barriers(const planner::SizedPlan& sized) {
  std::vector<bool> barriers(sized.steps.size());
  std::vector<Use> open;
  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    if (sized.steps[i].skipped) continue;
    const std::vector<Use> uses = uses_of(sized, i);
    barriers[i] = open.size() > kMostOpenUses ||
                  std::ranges::find_first_of(uses, open, conflict) != uses.end();
    if (barriers[i] || has_barrier_within(*sized.steps[i].schedule.gpu)) open.clear();
    open.insert(open.end(), uses.begin(), uses.end());
  }
  return barriers;
}

}  // namespace andon::runtime::vulkan
