// The plans and loaded modules of one prepared graph, for all the layouts and sizes that it meets.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "engine/plan_modules.hpp"
#include "engine/tuning/tuner.hpp"
#include "support/fork_gate.hpp"

namespace andon::engine {

/// The module that runs a call, and its arguments. The caller sets `sizes` and `layouts`, and the
/// cache sets the rest. Calls reuse one, so that only what has changed is worked out again.
struct Selection {
  SizeValues sizes;
  std::vector<codegen::Layout> layouts;  ///< The inputs', then all the prepared graph's outputs'.

  // These stay empty on the reference device.
  std::shared_ptr<PlanModules> plan;
  Demand demand;
  std::shared_ptr<const ReusableModule> module;
  std::uint64_t generation = 0;
};

/// Thread-safe.
class ModuleCache {
 public:
  /// `device` is the Vulkan device's number, or -1.
  ModuleCache(const Engine::Description& description, ir::Graph prepared, int device,
              std::vector<Tensor> weights);

  const ir::Graph& prepared() const { return compiler_.prepared(); }
  const std::vector<Tensor>& weights() const { return weights_; }

  /// Completes a selection, and compiles and loads its module if none serves. Where one does, and
  /// the classes' work is remembered, it allocates nothing.
  void select(Selection& selection);
  /// False if `select` would now give a better module for the same sizes.
  bool is_current(const Selection& selection) const {
    return selection.generation == generation_.load(std::memory_order_relaxed);
  }
  /// Drops every module, so that the room of one that ran out of memory burdens no later call.
  void forget_modules();

  // The two halves of `select`, for `prepare`.
  /// Sets the selection's plan and demand.
  void evaluate(Selection& selection, bool ahead);
  /// A module that serves the selection's demand, and has `room` if the device's limits allow it.
  std::shared_ptr<const ReusableModule> reserve(const Selection& selection,
                                                const codegen::Room& room);

  // The two halves of tuning, which `evaluate` takes by itself for sizes that it meets unprepared.
  bool tunes() const { return tuner_ != nullptr; }
  /// Sets the selection's plan, and adds its kernels that are still to be tuned. Returns a number
  /// that is equal for sizes whose kernels share their verdicts.
  std::size_t find_untuned(Selection& selection, TuningQueue& queue);
  void tune(const TuningQueue& queue, double seconds);

  /// The selection's module as it would be for its sizes alone, for inspection. On the reference
  /// device there is none, and the sized plan has only its sizes.
  codegen::Compiled exact_module(const Selection& selection);

  struct TraceModule {
    codegen::Compiled compiled;
    std::unique_ptr<runtime::LoadedModule> loaded;
  };
  /// A module for a diagnosis, which is not cached. It has row-major outputs, changes no input,
  /// keeps all of its scratch, and has one more output for each node of `also`.
  TraceModule for_trace(const Selection& selection, std::span<const ir::NodeId> also);

 private:
  codegen::Sizing sizing(const SizeValues& sizes, bool keep_scratch = false) const;
  void update_plan(Selection& selection);
  bool is_plan_for(const PlanModules& plan, const Selection& selection) const;
  std::shared_ptr<PlanModules> known_plan(const Selection& selection);
  std::shared_ptr<PlanModules> plan_for(const Selection& selection);
  std::shared_ptr<const ReusableModule> build(const Selection& selection, codegen::Room room);

  const Engine::Description& description_;
  std::vector<Tensor> weights_;
  int threads_;
  /// Declared before the loaded modules, which it must outlive. Null on the reference device.
  std::unique_ptr<runtime::Context> context_;
  codegen::SpillCounter count_spills_;
  std::unique_ptr<Tuner> tuner_;  ///< Null unless the options ask for it.
  ForkSafeMutex compiling_;  // Held while `compiler_` runs, so that racing threads compile once.
  codegen::Compiler compiler_;

  ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<PlanModules>> plans_;  ///< The oldest first.
  /// Counts the times that a module was replaced or dropped, which selections must then look up
  /// again.
  std::atomic<std::uint64_t> generation_{0};
};

}  // namespace andon::engine
