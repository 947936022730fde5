// The buffers of a plan that is being lowered. A value gets a buffer when a kernel first loads it.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"
#include "codegen/lowering/layout.hpp"
#include "ir/kernel/plan.hpp"

namespace andon::codegen {

/// Whether a buffer of this kind holds the same values on every call.
bool is_constant(ir::BufferKind kind);

class BufferTable {
 public:
  BufferTable(const ir::Graph& graph, const Fusion& fusion, const std::vector<Layout>& layouts);

  const ir::Buffer& operator[](int id) const { return buffers_[static_cast<std::size_t>(id)]; }
  static int of_input(int input) { return input; }
  int of_output(int output) const;
  /// The buffer that a node is loaded from. A computed node that is an output of the graph is read
  /// back from that output's buffer, and any other from scratch memory.
  int of_node(ir::NodeId node);
  /// The scratch buffer from which a kernel that is already lowered loads this node, or -1.
  int loaded_scratch(ir::NodeId node) const;
  void mark_used(int id) { used_[static_cast<std::size_t>(id)] = true; }

  /// Moves the buffers of the inputs and outputs, and any others that a step uses, into the plan.
  /// It renumbers them and sets their lifetimes.
  void move_into(ir::Plan& plan);

 private:
  int add(ir::Buffer buffer);

  const ir::Graph& graph_;
  const Fusion& fusion_;
  std::vector<ir::Buffer> buffers_;
  std::vector<bool> used_;
  std::vector<int> of_node_;
};

}  // namespace andon::codegen
