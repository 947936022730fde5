// The two halves of Executable::prepare: choosing the sizes to look at, and gathering the modules
// that they need.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/module_cache.hpp"

namespace andon::engine {

/// Gives a number that is equal for sizes that share a module, or nothing if the graph refuses
/// them.
using SizeVisitor = std::function<std::optional<std::size_t>(const SizeValues&)>;

/// Visits every combination of the ranges' values, if they are few. Otherwise it visits a bounded
/// number: each size's whole range with the others at their ends, and then a grid that is denser at
/// small values. Where two neighbours differ, it bisects to the boundary between them.
void visit_ranges(const SizeRanges& ranges, const SizeVisitor& visit);

/// Gathers what calls with row-major tensors ask of a cache, and then builds each module once, with
/// room for all of them.
class ModuleSurvey {
 public:
  explicit ModuleSurvey(ModuleCache& cache);

  /// Returns a number that is equal for sizes that share a module.
  std::size_t add(const SizeValues& sizes);
  /// Builds and prepares the modules. The tensors stand for a call's, as LoadedModule::prepare
  /// takes them.
  void load(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

 private:
  /// The sizes that share a module.
  struct Group {
    Selection first;
    codegen::Room room;
    /// For each class, work whose grids differ from those of `first`, if any does.
    std::vector<std::shared_ptr<const ScheduledClass>> resized;
  };

  ModuleCache& cache_;
  Selection selection_;
  std::vector<Group> groups_;
};

}  // namespace andon::engine
