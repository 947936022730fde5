// The way through the compiler, from a Graph to a Module. pipeline.cpp lists every step.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "andon/options.hpp"
#include "codegen/lowering/layout.hpp"
#include "codegen/sizing/build_module.hpp"
#include "codegen/sizing/size_classes.hpp"
#include "codegen/sizing/sized_plan.hpp"

namespace andon::codegen {

// The four stages, each a pure function. Inspection stops after any of them.

using PassObserver = std::function<void(std::string_view pass, const ir::Graph& result)>;

/// Runs the passes from Graph to Graph.
ir::Graph prepare_graph(const ir::Graph& graph, const Options& options,
                        const PassObserver& observer = {});

/// Cuts a prepared graph into kernels, for any values of its named sizes. `layouts` has the inputs'
/// and then the outputs', or is empty when all are row-major and aligned. `packs_weights` is the
/// backend's.
ir::Plan make_plan(ir::Graph prepared, const std::vector<Layout>& layouts = {},
                   bool packs_weights = true);

/// Schedules a plan's kernels and places its buffers, at concrete sizes.
SizedPlan size_plan(std::shared_ptr<const ir::Plan> plan, const Target& target,
                    const Sizing& sizing);

/// Emits the kernels, and lists what the runtime must do with them.
ir::Module make_module(const SizedPlan& sized, const Target& target, const CodeSource& source);

struct Compiled {
  std::shared_ptr<const ir::Module> module;  ///< What the runtime runs.
  /// The sized plan that the module was built from. Guards and inspection use it to map buffers and
  /// status words back to the graph.
  std::shared_ptr<const SizedPlan> sized;
};

/// Takes one graph through all the stages, for each new set of layouts and sizes. It keeps the
/// results of the stages that don't depend on the sizes. Use it from one thread at a time.
class Compiler {
 public:
  Compiler(const ir::Graph& graph, const Options& options, Target target, CodeSource source);
  /// For a graph that needs no passes.
  Compiler(ir::Graph prepared, Target target, CodeSource source);

  const ir::Graph& prepared() const { return prepared_; }

  /// The prepared graph's nodes in `more_outputs` become unguarded outputs, after its own.
  Compiled compile(const std::vector<Layout>& layouts, const Sizing& sizing,
                   std::span<const ir::NodeId> more_outputs = {});

  /// A module of `plan` that also serves other sizes, where its classes of steps keep their keys
  /// and need no more than `room`.
  Compiled compile_with_room(std::shared_ptr<const ir::Plan> plan, const Sizing& sizing,
                             const SizeClasses& classes, const Room& room);

  /// Whether two calls with the same layouts have the same plan. Thread-safe.
  bool share_a_plan(const SizeValues& a, const SizeValues& b) const;
  /// The plan that `compile` sizes. Where named sizes of 1 leave a product with one row, it is a
  /// plan of its own in which those are constants.
  std::shared_ptr<const ir::Plan> plan_for(const std::vector<Layout>& layouts, const Sizing& sizing,
                                           std::span<const ir::NodeId> more_outputs = {});

 private:
  struct PlanKey {
    std::vector<Layout> layouts;
    SizeValues fixed;
    bool writes = false;  ///< Whether it changes the updated inputs in place.
    std::vector<ir::NodeId> more_outputs;
    bool operator==(const PlanKey&) const = default;
  };
  SizeValues fixed_sizes(const SizeValues& sizes) const;

  ir::Graph prepared_;
  std::set<std::set<std::string>> one_row_conditions_;
  Target target_;
  CodeSource source_;
  std::vector<std::pair<PlanKey, std::shared_ptr<const ir::Plan>>> plans_;
};

}  // namespace andon::codegen
