// Plan: a graph cut into kernels and buffers. One plan serves every value of the named sizes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph/graph.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon::ir {

enum class BufferKind : std::uint8_t { input, weight, constant, output, scratch };
std::string_view to_string(BufferKind kind);
/// Whether a step writes buffers of this kind: outputs and scratch. The others are only read.
bool is_computed(BufferKind kind);

/// Memory that holds one node's value, in the node's type and shape.
struct Buffer {
  BufferKind kind = BufferKind::scratch;
  NodeId node = kNoNode;
  int port = -1;  ///< Its position among the graph's inputs, weights or outputs.
  /// In elements. Weights and constants are row-major; scratch is dense, in some order of axes.
  Shape strides{};
  bool aligned = true;
  bool updated = false;  ///< It is an input that steps write in place.
  int first_step = -1;   ///< The step that writes it, if one does.
  int last_step = -1;    ///< The last step that uses it; -1 when none does.
};

/// A fusion that was refused: why a step loads this producer's value and doesn't compute it.
struct Refusal {
  NodeId producer = kNoNode;
  std::string reason;
};

/// One run of a kernel.
struct Step {
  std::shared_ptr<const Kernel> kernel;  ///< Steps that need the same code share it.
  std::vector<int> buffers;              ///< The plan's buffer for each of the kernel's.
  Shape parameters;                      ///< The value of each of the kernel's parameters.
  std::vector<NodeId> guards;            ///< For each of its status words, the guard node.
  int first_status = 0;                  ///< The index of its first status word among the plan's.
  std::vector<NodeId> nodes;  ///< What it computes, in order; views and leaves are left out.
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
