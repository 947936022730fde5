#include <algorithm>

#include "codegen/sizing/build_module.hpp"

namespace andon::codegen {
namespace {

/// With this many uses in flight a barrier costs next to nothing, and it keeps the search linear.
constexpr std::size_t kMostUsesInFlight = 256;
constexpr int kArena = -1;

/// A range of bytes that a dispatch reads or writes.
struct Use {
  int memory = kArena;  ///< Or the buffer's number, for an output or an updated input.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool writes = false;
};

bool conflict(const Use& a, const Use& b) {
  return (a.writes || b.writes) && a.memory == b.memory && a.begin < b.end && b.begin < a.end;
}

/// Other inputs, weights and constants are left out, since nothing writes them.
void list_uses(const ir::Module& module, const ir::Dispatch& dispatch, std::vector<Use>& uses) {
  uses.clear();
  for (const auto& [number, written] : dispatch.buffers) {
    const ir::ModuleBuffer& buffer = module.buffers[number];
    if (buffer.memory == ir::Memory::arena) {
      uses.push_back({kArena, buffer.offset, buffer.offset + buffer.bytes, written});
    } else if (buffer.memory == ir::Memory::output || buffer.updated) {
      // Any two uses meet, even if the buffer is empty now, since the module may serve other sizes.
      uses.push_back({number, 0, 1, written});
    }
  }
  if (dispatch.workspace_bytes > 0) {
    const std::int64_t begin = dispatch.workspace_offset;
    uses.push_back({kArena, begin, begin + dispatch.workspace_bytes, true});
  }
}

bool waits_within(const ir::Dispatch& dispatch) {
  const auto* work = std::get_if<ir::VulkanWork>(&dispatch.work);
  return work != nullptr && std::ranges::any_of(work->grids, &ir::Grid::waits);
}

}  // namespace

void place_barriers(ir::Module& module) {
  std::vector<Use> in_flight;
  std::vector<Use> uses;
  for (ir::Dispatch& dispatch : module.dispatches) {
    list_uses(module, dispatch, uses);
    dispatch.waits = in_flight.size() > kMostUsesInFlight ||
                     std::ranges::find_first_of(uses, in_flight, conflict) != uses.end();
    if (dispatch.waits || waits_within(dispatch)) in_flight.clear();
    in_flight.insert(in_flight.end(), uses.begin(), uses.end());
  }
}

}  // namespace andon::codegen
