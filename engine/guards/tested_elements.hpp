// Decides, element by element, which NaNs the graph tests for. It settles the `lost_nan` guards of
// values that are tested only in part, as `x` is by `isnan(x[0])`.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "codegen/passes/nan_tests.hpp"
#include "engine/guards/replay.hpp"

namespace andon::engine::guards {

class TestedElements {
 public:
  TestedElements(Replay& replay, ir::NodeId guard);

  /// Whether a NaN in this element of the guard's value is no fault: the graph tests it, or tests
  /// other elements and drops the comparison of this one. Only a `lost_nan` guard has such
  /// elements.
  bool excuses(Element element) const;

 private:
  /// For some nodes, a flag for each element.
  using Marks = std::unordered_map<ir::NodeId, std::vector<bool>>;

  Marks find_used(const codegen::NanTests& analysis, std::vector<bool> wanted) const;
  void mark(Marks& marks, const ElementRange& range) const;
  /// Marks the elements that the marked elements of `id` are computed from, in the `wanted` nodes.
  void mark_operands(Marks& marks, ir::NodeId id, const std::vector<bool>& wanted) const;
  std::vector<ElementRange> operands_of(const ElementRange& range) const;

  const ir::Graph& graph_;
  /// Null if no test concerns the guard's value.
  std::shared_ptr<ElementInterpreter> interpreter_;
  Marks tested_;
  std::vector<bool> compared_;  // The elements whose comparison is used.
};

}  // namespace andon::engine::guards
