// The plan's buffers, made as kernels ask for them.
#pragma once

#include <vector>

#include "codegen/planner/fuse.hpp"
#include "codegen/planner/planner.hpp"

namespace andon::planner {

class BufferTable {
 public:
  BufferTable(const ir::Graph& graph, const Fusion& fusion, const std::vector<Layout>& layouts);

  const ir::Buffer& operator[](int id) const { return buffers_[static_cast<std::size_t>(id)]; }
  int of_output(int output) const;
  /// The buffer that a node is loaded from. For a computed one it is scratch, or else its output.
  int of_node(ir::NodeId node);
  /// The scratch buffer that a finished kernel reads this node from, or -1.
  int wanted_scratch(ir::NodeId node) const;
  void mark_used(int id) { used_[static_cast<std::size_t>(id)] = true; }

  /// Gives the plan those that its steps use, renumbered, with their lifetimes.
  void move_into(ir::Plan& plan);

 private:
  int add(ir::Buffer buffer);

  const ir::Graph& graph_;
  const Fusion& fusion_;
  std::vector<ir::Buffer> buffers_;
  std::vector<bool> used_;
  std::vector<int> of_node_;
};

}  // namespace andon::planner
