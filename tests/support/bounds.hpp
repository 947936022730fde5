// A running error bound for a whole graph. One tolerance can't serve random graphs: a cancellation,
// a comparison or a floor turns a rounding error into a difference of any size. So each element
// gets the range of what any correct order of evaluation could give.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <vector>

#include "andon/options.hpp"
#include "ir/graph/graph.hpp"
#include "tests/support/range.hpp"

namespace andon::test {

class Bounds {
 public:
  using Ranges = std::vector<Range>;
  /// Keeps references to all three arguments. Nodes and inputs may be added to them later.
  Bounds(const ir::Graph& graph, const TensorMap& inputs, const Options& options)
      : graph_(graph), inputs_(inputs), options_(options) {}

  /// A node's elements, in row-major order.
  const Ranges& of(ir::NodeId id);
  Dims shape(ir::NodeId id) const;
  /// Whether every element that has been asked for, or that those depend on, is surely finite.
  bool all_finite() const;
  testing::AssertionResult hold(ir::NodeId id, const Tensor& tensor);

 private:
  Ranges compute(ir::NodeId id);
  Ranges leaf(ir::NodeId id) const;
  Ranges view(ir::NodeId id);
  Ranges map(const ir::Node& node);
  Ranges gather(ir::NodeId id);
  Ranges window(ir::NodeId id);
  Ranges concat(ir::NodeId id);
  Ranges update_slice(ir::NodeId id);
  Ranges scatter(ir::NodeId id);
  Ranges argsort(ir::NodeId id);
  Ranges fold(ir::NodeId id);
  Ranges contract(ir::NodeId id);

  const ir::Graph& graph_;
  const TensorMap& inputs_;
  const Options& options_;
  std::map<ir::NodeId, Ranges> ranges_;
  std::uint32_t identities_ = 0;
};

}  // namespace andon::test
