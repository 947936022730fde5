// The strict mode's extra checks: it scans the inputs and weights, and compares samples of each
// kernel's results with the interpreter.
#pragma once

#include <functional>
#include <vector>

#include "andon/options.hpp"
#include "engine/guards/search.hpp"

namespace andon::engine::guards {

/// The first NaN or +Inf in each of `ports` that the graph reads. A -Inf is allowed, since it may
/// be a mask. An input that is updated in part is left out, since a cache's unused part may hold
/// anything.
std::vector<ElementValue> scan_ports(const ir::Graph& graph, std::span<const ir::NodeId> ports,
                                     std::span<const Tensor> tensors);

struct Deviation {
  Element element;
  double value = 0;
  double expected = 0;
  double tolerance = 0;
  const ir::Step* step = nullptr;  ///< The step that computed it, in the replay's plan.
};

/// Recomputes samples of each kernel's results from that kernel's own inputs. Gives the first
/// wrong one of each result, in the order in which the kernels ran.
std::vector<Deviation> find_deviations(Replay& replay, const Options& options);

}  // namespace andon::engine::guards
