#include "engine/module_cache.hpp"

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

#include "engine/code_cache.hpp"
#include "engine/quantized_weights.hpp"
#include "engine/targets/choose_device.hpp"
#include "engine/targets/spills.hpp"
#include "support/interrupt.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

/// Past this many plans, the oldest is dropped.
constexpr std::size_t kMostPlans = 64;

/// Holds an executable's right to compile. The wait for it can be interrupted.
class CompileLock {
 public:
  explicit CompileLock(ForkSafeMutex& mutex) : mutex_(mutex) {
    if (held == &mutex) {
      fail(ErrorKind::input,
           "the executable was called with new sizes from within its own compile, by a signal "
           "handler or a callback");
    }
    mutex.lock(check_interrupt);
    held = &mutex;
  }
  CompileLock(const CompileLock&) = delete;
  CompileLock& operator=(const CompileLock&) = delete;
  ~CompileLock() {
    held = outer_;
    mutex_.unlock();
  }

 private:
  static inline thread_local const ForkSafeMutex* held = nullptr;
  ForkSafeMutex& mutex_;
  const ForkSafeMutex* outer_ = held;
};

}  // namespace

ModuleCache::ModuleCache(const Engine::Description& description, ir::Graph prepared, int device,
                         std::vector<Tensor> weights)
    : description_(description),
      weights_(std::move(weights)),
      threads_(description.options.threads > 0 ? description.options.threads
                                               : runtime::default_thread_count()),
      compiler_(std::move(prepared), description.target, cached_code(description.target)) {
  if (description.target.backend == Backend::reference) return;
  std::vector<Tensor> resident = repack_weights(compiler_.prepared(), weights_, device, threads_);
  // The graph that commits a call's writes has no outputs, and only copies.
  if (description.options.tune && !compiler_.prepared().outputs.empty()) {
    tuner_ = std::make_unique<Tuner>(TuningDevice{description.target, device, threads_, resident},
                                     description.options.tune_progress);
  }
  context_ = make_context(description.target, device, std::move(resident));
  if (device >= 0) count_spills_ = spill_counter(device, description.target);
}

codegen::Sizing ModuleCache::sizing(const SizeValues& sizes, bool keep_scratch) const {
  codegen::Sizing sizing{sizes, threads_, description_.options.tiling, keep_scratch, count_spills_};
  if (tuner_) sizing.tuned = std::bind_front(&Tuner::schedule, tuner_.get());
  return sizing;
}

void ModuleCache::select(Selection& selection) {
  if (!context_) return;
  evaluate(selection, /*ahead=*/false);
  const Demand& demand = selection.demand;
  if (selection.module && selection.module->serves(demand)) return;
  selection.module = selection.plan->find(demand);
  if (selection.module && selection.module->serves(demand)) return;
  selection.module = reserve(selection, demand.room);
}

void ModuleCache::evaluate(Selection& selection, bool ahead) {
  update_plan(selection);
  PlanModules& plan = *selection.plan;
  if (tuner_ && !(plan.has_tuned_fixed_steps && plan.remembers(selection.sizes))) {
    TuningQueue queue;
    tuner_->find_untuned(selection.plan, selection.sizes, queue);
    // `prepare` has spent its time already, on all of its sizes at once.
    tune(queue, ahead ? 0 : description_.options.tune_seconds);
  }
  plan.evaluate(selection.sizes, selection.demand, ahead);
}

std::size_t ModuleCache::find_untuned(Selection& selection, TuningQueue& queue) {
  update_plan(selection);
  return tuner_->find_untuned(selection.plan, selection.sizes, queue);
}

void ModuleCache::tune(const TuningQueue& queue, double seconds) {
  if (!queue.kernels.empty()) {
    const CompileLock compiling(compiling_);
    tuner_->tune(queue, seconds);
  }
  for (const auto& plan : queue.plans) plan->has_tuned_fixed_steps = true;
}

void ModuleCache::update_plan(Selection& selection) {
  const std::uint64_t generation = generation_.load(std::memory_order_relaxed);
  if (!selection.plan || selection.generation != generation ||
      !is_plan_for(*selection.plan, selection)) {
    selection.module = nullptr;
    selection.demand.classes.clear();
    selection.plan = nullptr;
    selection.plan = plan_for(selection);
    selection.generation = generation;
  }
}

bool ModuleCache::is_plan_for(const PlanModules& plan, const Selection& selection) const {
  return plan.layouts() == selection.layouts &&
         compiler_.share_a_plan(plan.sizing().sizes, selection.sizes);
}

std::shared_ptr<PlanModules> ModuleCache::known_plan(const Selection& selection) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(plans_, [&](const auto& plan) { return is_plan_for(*plan, selection); });
  return found == plans_.end() ? nullptr : *found;
}

std::shared_ptr<PlanModules> ModuleCache::plan_for(const Selection& selection) {
  if (auto known = known_plan(selection)) return known;
  const CompileLock compiling(compiling_);
  if (auto known = known_plan(selection)) return known;
  const codegen::Sizing first = sizing(selection.sizes);
  auto made = std::make_shared<PlanModules>(compiler_.plan_for(selection.layouts, first),
                                            selection.layouts, first, description_.target);
  std::shared_ptr<PlanModules> dropped;  // Freeing it takes other locks, so that is done last.
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  if (plans_.size() >= kMostPlans) {
    dropped = std::move(plans_.front());
    plans_.erase(plans_.begin());
  }
  return plans_.emplace_back(std::move(made));
}

std::shared_ptr<const ReusableModule> ModuleCache::reserve(const Selection& selection,
                                                           const codegen::Room& room) {
  const CompileLock compiling(compiling_);
  // A plan's first module with these keys gets no spare room, since the sizes may never change.
  codegen::Room grown = room;
  auto known = selection.plan->find(selection.demand);
  if (known) {
    if (known->capacity.room.holds(room)) return known;
    grown = known->capacity.room;
    grown.grow_to(room);
  }
  std::shared_ptr<const ReusableModule> module;
  try {
    module = build(selection, grown);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::limit || grown == selection.demand.room) throw;
    module = build(selection, selection.demand.room);
  }
  selection.plan->add(module);
  if (known) ++generation_;
  return module;
}

std::shared_ptr<const ReusableModule> ModuleCache::build(const Selection& selection,
                                                         codegen::Room room) {
  const codegen::Compiled compiled = compiler_.compile_with_room(
      selection.plan->plan(), sizing(selection.sizes), selection.plan->classes(), room);
  auto module = std::make_shared<ReusableModule>(
      ReusableModule{selection.demand, context_->load(compiled.module)});
  module->capacity.room = std::move(room);
  // A dump is of the user's graph, which the graph that commits its writes is not.
  if (!prepared().outputs.empty()) dump_if_asked(description_, compiled);
  return module;
}

void ModuleCache::forget_modules() {
  decltype(plans_) dropped;  // Freeing them takes other locks, so that is done last.
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  dropped.swap(plans_);
  ++generation_;
}

codegen::Compiled ModuleCache::exact_module(const Selection& selection) {
  if (!context_) {
    return {nullptr, std::make_shared<const codegen::SizedPlan>(
                         codegen::SizedPlan{.sizes = selection.sizes})};
  }
  const CompileLock compiling(compiling_);
  return compiler_.compile(selection.layouts, sizing(selection.sizes));
}

ModuleCache::TraceModule ModuleCache::for_trace(const Selection& selection,
                                                std::span<const ir::NodeId> also) {
  std::vector<codegen::Layout> layouts = selection.layouts;
  layouts.resize(prepared().inputs.size());
  layouts.resize(selection.layouts.size() + also.size());
  const CompileLock compiling(compiling_);
  const codegen::Compiled compiled =
      compiler_.compile(layouts, sizing(selection.sizes, /*keep_scratch=*/true), also);
  return {compiled, context_->load(compiled.module)};
}

}  // namespace andon::engine
