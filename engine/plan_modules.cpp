#include "engine/plan_modules.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace andon::engine {
namespace {

/// Calls alone make a class remember its work at this many values of its parameters.
constexpr std::size_t kMostRememberedLengths = 1024;

runtime::InPlaceWrites in_place_writes(const ir::Plan& plan) {
  runtime::InPlaceWrites writes{.first_step = static_cast<int>(plan.steps.size())};
  for (int i = writes.first_step; i-- > 0;) {
    const ir::Step& step = plan.steps[i];
    for (std::size_t slot = 0; slot < step.buffers.size(); ++slot) {
      if (step.kernel->buffers[slot].written && plan.buffers[step.buffers[slot]].updated) {
        writes.first_step = i;
      }
    }
  }
  const std::size_t first_output = plan.graph.inputs.size() + plan.graph.weights.size();
  for (const ir::Write& write : plan.graph.writes) {
    if (write.saved < 0) continue;
    for (const int output : {write.saved, write.indices}) {
      if (output < 0) continue;
      writes.last_saving_step =
          std::max(writes.last_saving_step, plan.buffers[first_output + output].first_step);
    }
  }
  return writes;
}

}  // namespace

bool Demand::has_keys_of(const Demand& other) const {
  return key_hash == other.key_hash &&
         std::ranges::equal(classes, other.classes, [](const auto& a, const auto& b) {
           return a->key == b->key || *a->key == *b->key;
         });
}

PlanModules::PlanModules(std::shared_ptr<const ir::Plan> plan, std::vector<codegen::Layout> layouts,
                         codegen::Sizing sizing, const Target& target)
    : plan_(std::move(plan)),
      layouts_(std::move(layouts)),
      sizing_(std::move(sizing)),
      target_(target),
      classes_(*plan_),
      writes_(in_place_writes(*plan_)),
      scheduled_(classes_.steps.size()) {}

void PlanModules::evaluate(const SizeValues& sizes, Demand& demand, bool ahead) {
  demand.room.buffers.resize(classes_.buffers.size());
  for (std::size_t i = 0; i < classes_.buffers.size(); ++i) {
    const ir::Buffer& buffer = plan_->buffers[classes_.buffers[i]];
    const std::int64_t bytes = codegen::buffer_bytes(plan_->graph, buffer, sizes);
    demand.room.buffers[i] = buffer.kind == ir::BufferKind::scratch ? bytes : 0;
  }

  const std::size_t count = classes_.steps.size();
  demand.classes.resize(count);
  demand.work.resize(count);
  demand.room.workspaces.resize(count);
  demand.key_hash = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Dims& parameters = parameters_at(i, sizes);
    std::shared_ptr<const ScheduledClass>& scheduled = demand.classes[i];
    if (!scheduled || scheduled->parameters != parameters) {
      scheduled = schedule(i, parameters, scheduled.get(), ahead);
    }
    demand.work[i] = &scheduled->work;
    demand.room.workspaces[i] = scheduled->workspace_bytes;
    demand.key_hash = (demand.key_hash + scheduled->key_hash) * 0x9e3779b97f4a7c15U;
  }
}

const Dims& PlanModules::parameters_at(std::size_t number, const SizeValues& sizes) const {
  thread_local Dims reused;
  Dims& parameters = reused;
  parameters.clear();
  for (const Size& size : plan_->steps[classes_.steps[number]].parameters) {
    parameters.push_back(size.evaluate(sizes));
  }
  return parameters;
}

bool PlanModules::remembers(const SizeValues& sizes) {
  for (std::size_t i = 0; i < scheduled_.size(); ++i) {
    const Dims& parameters = parameters_at(i, sizes);
    const std::scoped_lock lock(mutex_);
    if (!scheduled_[i].contains(parameters)) return false;
  }
  return true;
}

std::shared_ptr<const ScheduledClass> PlanModules::schedule(std::size_t number,
                                                            const Dims& parameters,
                                                            const ScheduledClass* last,
                                                            bool ahead) {
  auto& known = scheduled_[number];
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known.find(parameters); found != known.end()) return *found;
  }
  codegen::ClassWork work = codegen::class_work(*plan_->steps[classes_.steps[number]].kernel,
                                                parameters, target_, sizing_);
  const std::size_t hash = std::hash<std::string>()(work.key);
  auto key = last != nullptr && *last->key == work.key
                 ? last->key
                 : std::make_shared<const std::string>(std::move(work.key));
  auto made = std::make_shared<const ScheduledClass>(
      ScheduledClass{parameters, std::move(key), hash, work.workspace_bytes, std::move(work.work)});

  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  if (ahead && known.size() >= kMostPreparedLengths) return made;
  const auto [at, is_new] = known.insert(made);
  if (!ahead && is_new && known.size() > kMostRememberedLengths) {
    // A sequence grows, so the shortest length is the least likely to come next.
    known.erase(at == known.begin() ? std::prev(known.end()) : known.begin());
  }
  return made;
}

std::shared_ptr<const ReusableModule> PlanModules::find(const Demand& demand) {
  const std::scoped_lock lock(mutex_);
  for (Slot& slot : modules_) {
    if (!slot.module->capacity.has_keys_of(demand)) continue;
    slot.last_use = ++uses_;
    return slot.module;
  }
  return nullptr;
}

void PlanModules::add(std::shared_ptr<const ReusableModule> module) {
  Slot dropped;  // Freeing it takes other locks, so that is done last.
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  auto slot = std::ranges::find_if(modules_, [&](const Slot& known) {
    return known.module->capacity.has_keys_of(module->capacity);
  });
  if (slot == modules_.end()) {
    slot = modules_.size() < kMostModules ? modules_.emplace(modules_.end())
                                          : std::ranges::min_element(modules_, {}, &Slot::last_use);
  }
  dropped = std::exchange(*slot, {std::move(module), ++uses_});
}

}  // namespace andon::engine
