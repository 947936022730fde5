#include "runtime/plan_cache.hpp"

#include <algorithm>

#include "ir/strings.hpp"
#include "runtime/bind.hpp"

namespace andon::runtime {
namespace {

/// Enough for every length of a long sequence. Past it the least recently used is planned again.
constexpr std::size_t kMaxSpecialisations = 1024;
constexpr std::size_t kMaxPlans = 64;

/// Appends what a plan depends on. The rank is known, so no two tensors' words run together.
void describe(const Tensor& tensor, bool with_shape, Dims& signature) {
  const bool strided = tensor.defined() && !tensor.is_contiguous();
  signature.push_back((strided ? 1 : 0) + (is_aligned(tensor) ? 0 : 2));
  if (with_shape || strided) {
    for (const std::int64_t size : tensor.shape()) signature.push_back(size);
  }
  if (strided) signature.insert(signature.end(), tensor.strides().begin(), tensor.strides().end());
}

}  // namespace

PlanCache::PlanCache(const Engine::Description& description, int device,
                     std::vector<Tensor> weights)
    : description_(description),
      weights_(std::move(weights)),
      prepared_(planner::prepare_graph(*description.graph, description.options)),
      threads_(description.options.threads > 0 ? description.options.threads
                                               : default_thread_count()) {
  const Target& target = description.target;
  if (target.backend == Backend::cpu) program_ = make_cpu_program(target, weights_);
  if (target.backend == Backend::vulkan) program_ = make_vulkan_program(device, target, weights_);
}

std::shared_ptr<const Specialisation> PlanCache::find(std::span<const Tensor> inputs,
                                                      std::span<const Tensor> outputs) {
  thread_local Dims reused;
  Dims& signature = reused;
  signature.clear();
  for (const Tensor& input : inputs) describe(input, true, signature);
  for (const Tensor& output : outputs) describe(output, false, signature);
  std::uint64_t hash = 0;
  for (const std::int64_t word : signature) {
    hash = (hash + static_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15U;
  }
  if (auto known = look_up(signature, hash)) return known;

  Dims kept = signature;
  const std::scoped_lock planning(planning_);
  if (auto known = look_up(kept, hash)) return known;
  auto made = specialise(inputs, outputs);
  remember(std::move(kept), hash, made);
  return made;
}

std::shared_ptr<const Specialisation> PlanCache::look_up(const Dims& signature,
                                                         std::uint64_t hash) {
  const std::scoped_lock lock(mutex_);
  for (auto [at, end] = slots_.equal_range(hash); at != end; ++at) {
    if (at->second.signature != signature) continue;
    at->second.last_use = ++uses_;
    return at->second.specialisation;
  }
  return nullptr;
}

void PlanCache::remember(Dims signature, std::uint64_t hash,
                         std::shared_ptr<const Specialisation> made) {
  const std::scoped_lock lock(mutex_);
  if (slots_.size() >= kMaxSpecialisations) {
    slots_.erase(
        std::ranges::min_element(slots_, {}, [](const auto& s) { return s.second.last_use; }));
  }
  slots_.emplace(hash, Slot{std::move(signature), std::move(made), ++uses_});
}

std::shared_ptr<const Specialisation> PlanCache::specialise(std::span<const Tensor> inputs,
                                                            std::span<const Tensor> outputs) {
  auto call = std::make_shared<Specialisation>();
  call->sizes = bind_sizes(*description_.graph, inputs, weights_, description_.options.sizes);
  for (const Port& port : description_.outputs) {
    call->output_shapes.push_back(ir::concrete(port.shape, call->sizes));
  }
  if (!program_) {
    call->sized =
        std::make_shared<const planner::SizedPlan>(planner::SizedPlan{.sizes = call->sizes});
    return call;
  }
  for (const auto tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      call->layouts.push_back(
          layout_of(tensor, static_cast<int>(call->layouts.size()), call->sizes));
    }
  }
  make_ready(*call, plan_for(call->layouts), false);
  dump_if_asked(description_, *call->sized);
  return call;
}

std::shared_ptr<const ir::Plan> PlanCache::plan_for(const std::vector<planner::Layout>& layouts) {
  for (const auto& [known, plan] : plans_) {
    if (known == layouts) return plan;
  }
  auto plan = std::make_shared<const ir::Plan>(planner::make_plan(prepared_, layouts));
  if (plans_.size() >= kMaxPlans) plans_.erase(plans_.begin());
  return plans_.emplace_back(layouts, std::move(plan)).second;
}

void PlanCache::make_ready(Specialisation& call, std::shared_ptr<const ir::Plan> plan,
                           bool keep_scratch) {
  call.sized = std::make_shared<const planner::SizedPlan>(
      planner::size_plan(std::move(plan), description_.target,
                         {call.sizes, threads_, description_.options.tiling, keep_scratch}));
  call.launch = program_->prepare(call.sized);
}

Specialisation PlanCache::for_trace(const Specialisation& call, std::span<const ir::NodeId> also) {
  Specialisation trace{.sizes = call.sizes, .layouts = call.layouts};
  trace.layouts.resize(prepared_.inputs.size());
  trace.layouts.resize(call.layouts.size() + also.size());
  const std::scoped_lock planning(planning_);
  if (also.empty()) {
    make_ready(trace, plan_for(trace.layouts), true);
    return trace;
  }
  ir::Graph graph = prepared_;
  for (const ir::NodeId id : also) graph.outputs.push_back({ir::cat('#', id), id, false});
  make_ready(trace,
             std::make_shared<const ir::Plan>(planner::make_plan(std::move(graph), trace.layouts)),
             true);
  return trace;
}

}  // namespace andon::runtime
