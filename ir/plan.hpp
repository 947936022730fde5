// The plan: a graph cut into kernels, for every value of its named sizes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "ir/kernel.hpp"

namespace andon::ir {

enum class BufferKind : std::uint8_t { input, weight, constant, output, scratch };

/// Memory that holds one node's value, in the node's type and shape.
struct Buffer {
  BufferKind kind = BufferKind::scratch;
  NodeId node = kNoNode;
  int port = -1;  ///< Its place among the graph's inputs, weights or outputs.
  /// In elements. Weights and constants are row-major; scratch is dense, in some order of axes.
  Shape strides{};
  bool aligned = true;
  int first_step = -1;  ///< The step that writes it, if one does.
  int last_step = -1;   ///< The last step that uses it; -1 when none does.
};

/// Why a value that a step reads from another step was not computed within it.
struct Refusal {
  NodeId producer = kNoNode;
  std::string reason;
};

/// One run of a kernel.
struct Step {
  std::shared_ptr<const Kernel> kernel;  ///< Steps that need the same code share it.
  std::vector<int> buffers;              ///< For each of the kernel's, the plan's.
  Shape parameters;
  std::vector<NodeId> guards;  ///< For each of its status words, the guard node.
  int first_status = 0;        ///< Where its words start among the plan's.
  std::vector<NodeId> nodes;   ///< What it computes, in order; views and leaves are left out.
  std::vector<Refusal> refusals;
};

struct Plan {
  Graph graph;  ///< Simplified, with its guards placed.
  /// Every input, then every weight, then every output, each in the graph's order; then the rest.
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  ///< In the order in which they run.
  int status_words = 0;
};

std::string print(const Plan& plan);
/// Checks every kernel, and that each buffer is written once, before it is read.
void verify(const Plan& plan);

}  // namespace andon::ir
