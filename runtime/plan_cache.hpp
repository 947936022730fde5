// An executable's plans, one for each combination of shapes and strides that it has been given.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/engine.hpp"

namespace andon::runtime {

/// All that a call needs, once its tensors are known to fit.
struct Specialisation {
  SizeValues sizes;
  std::vector<Dims> output_shapes;
  std::vector<planner::Layout> layouts;
  /// On the reference device there is no launch, and `sized` has only its sizes.
  std::shared_ptr<const planner::SizedPlan> sized;
  std::unique_ptr<Launch> launch;
};

/// Thread-safe.
class PlanCache {
 public:
  /// `device` is the Vulkan device's number, or -1.
  PlanCache(const Engine::Description& description, int device, std::vector<Tensor> weights);

  const ir::Graph& prepared() const { return prepared_; }
  const std::vector<Tensor>& weights() const { return weights_; }

  /// The tensors have the right types and ranks. An output that is not defined is row-major.
  std::shared_ptr<const Specialisation> find(std::span<const Tensor> inputs,
                                             std::span<const Tensor> outputs);
  /// For a diagnosis, and not kept: row-major outputs, no reuse of scratch, and more outputs, one
  /// for each node of `also`.
  Specialisation for_trace(const Specialisation& call, std::span<const ir::NodeId> also);

 private:
  struct Slot {
    Dims signature;
    std::shared_ptr<const Specialisation> specialisation;
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<const Specialisation> look_up(const Dims& signature, std::uint64_t hash);
  void remember(Dims signature, std::uint64_t hash, std::shared_ptr<const Specialisation> made);
  std::shared_ptr<const Specialisation> specialise(std::span<const Tensor> inputs,
                                                   std::span<const Tensor> outputs);
  std::shared_ptr<const ir::Plan> plan_for(const std::vector<planner::Layout>& layouts);
  void make_ready(Specialisation& call, std::shared_ptr<const ir::Plan> plan, bool keep_scratch);

  const Engine::Description& description_;
  std::vector<Tensor> weights_;
  ir::Graph prepared_;
  int threads_;
  std::unique_ptr<Program> program_;  // Before the launches, which it must outlive.

  std::mutex planning_;  // Held while a plan is made, so that racing threads make it once.
  std::vector<std::pair<std::vector<planner::Layout>, std::shared_ptr<const ir::Plan>>> plans_;
  std::mutex mutex_;
  std::unordered_multimap<std::uint64_t, Slot> slots_;
  std::uint64_t uses_ = 0;
};

}  // namespace andon::runtime
