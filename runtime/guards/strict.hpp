// What the strict mode checks beyond the guard nodes.
#pragma once

#include <functional>
#include <vector>

#include "andon/options.hpp"
#include "runtime/guards/search.hpp"

namespace andon::runtime::guards {

/// The first NaN or +Inf of each of `ports` that the graph reads. -Inf may be a mask.
std::vector<Sighting> scan_ports(const ir::Graph& graph, std::span<const ir::NodeId> ports,
                                 std::span<const Tensor> tensors);

struct Deviation {
  Element element;
  double value = 0;
  double expected = 0;
  double tolerance = 0;
  const ir::Step* step = nullptr;  ///< In the evidence's trace.
};

/// Recomputes samples of each kernel's results from that kernel's own inputs. Gives the first
/// wrong one of each result, in the order in which the kernels ran.
std::vector<Deviation> find_deviations(Evidence& evidence, const Options& options);

}  // namespace andon::runtime::guards
