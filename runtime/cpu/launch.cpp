#include "runtime/cpu/launch.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "codegen/planner/cpu_choices.hpp"
#include "ir/float_state.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "runtime/device_memory.hpp"

namespace andon::runtime {
namespace {

/// Where one of a kernel's pointers comes from at each call.
struct Binding {
  enum class Base : std::uint8_t { fixed, arena, input, output, status };
  Base base = Base::fixed;
  std::int64_t place = 0;  ///< A port, a status word, or bytes into the arena.
  void* address = nullptr;
};

struct BoundStep {
  std::size_t number = 0;
  const Code* code = nullptr;
  const planner::CpuChoices* choices = nullptr;
  std::size_t first_binding = 0;
  std::size_t bindings = 0;
  std::int64_t locals = 0;  ///< Bytes into the arena.
};

class CpuLaunch final : public Launch {
 public:
  CpuLaunch(std::shared_ptr<const planner::SizedPlan> sized, const std::vector<ReadyStep>& ready,
            const std::vector<Tensor>& weights, ArenaPool& arenas)
      : sized_(std::move(sized)), arenas_(arenas) {
    const ir::Plan& plan = *sized_->plan;
    for (std::size_t number = 0; number < ready.size(); ++number) {
      if (ready[number].code == nullptr) continue;
      const planner::SizedStep& step = sized_->steps[number];
      const std::size_t first = bindings_.size();
      // In the order of codegen::cpu::PointerSlot.
      bindings_.push_back({Binding::Base::status, plan.steps[number].first_status});
      bindings_.push_back({Binding::Base::arena, step.workspace_offset});
      bindings_.push_back({.address = ready[number].packed});
      for (const int buffer : plan.steps[number].buffers)
        bindings_.push_back(bind(buffer, weights));
      steps_.push_back({number, ready[number].code, step.schedule.cpu.get(), first,
                        bindings_.size() - first,
                        step.workspace_offset + step.schedule.cpu->shared_bytes});
      most_bindings_ = std::max(most_bindings_, bindings_.size() - first);
    }
  }

  void run(const Call& call) const override {
    const ir::DefaultFloatState float_state;
    if (sized_->scratch_bytes == 0 && most_bindings_ <= kPointersOnStack) {
      std::array<void*, kPointersOnStack> pointers;  // NOLINT(*-member-init): each step fills it.
      run_steps(call, nullptr, pointers.data());
      return;
    }
    const auto table_bytes = static_cast<std::int64_t>(most_bindings_ * sizeof(void*));
    const std::int64_t table = (sized_->scratch_bytes + 63) / 64 * 64;
    const ArenaPool::Lease arena(arenas_, table + table_bytes);
    run_steps(call, arena.data(), reinterpret_cast<void**>(arena.data() + table));
    if (call.scratch_copy != nullptr) {
      std::memcpy(call.scratch_copy, arena.data(), sized_->scratch_bytes);
    }
  }

 private:
  static constexpr std::size_t kPointersOnStack = 32;

  Binding bind(int number, const std::vector<Tensor>& weights) const {
    const ir::Buffer& buffer = sized_->plan->buffers[number];
    switch (buffer.kind) {
      case ir::BufferKind::input: return {Binding::Base::input, buffer.port};
      case ir::BufferKind::output: return {Binding::Base::output, buffer.port};
      case ir::BufferKind::scratch: return {Binding::Base::arena, sized_->buffers[number].offset};
      default: return {.address = constant_address(*sized_->plan, number, weights)};
    }
  }

  static void* resolve(const Binding& binding, const Call& call, std::byte* arena) {
    const auto address = [&](std::span<const Tensor> tensors) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return reinterpret_cast<void*>(TensorAccess::address(tensors[binding.place]));
    };
    switch (binding.base) {
      case Binding::Base::arena: return arena + binding.place;
      case Binding::Base::input: return address(call.inputs);
      case Binding::Base::output: return address(call.outputs);
      case Binding::Base::status: return call.status.data() + binding.place;
      case Binding::Base::fixed: break;
    }
    return binding.address;
  }

  void run_step(const BoundStep& step, const Call& call, std::byte* arena, void** pointers) const {
    for (std::size_t i = 0; i < step.bindings; ++i) {
      pointers[i] = resolve(bindings_[step.first_binding + i], call, arena);
    }
    const planner::CpuChoices& choices = *step.choices;
    for (int phase = 0; phase < choices.phases; ++phase) {
      const codegen::cpu::Entry entry = step.code->entries[phase];
      parallel_for(choices.tasks, choices.threads,
                   [&](int thread, std::int64_t first, std::int64_t end) {
                     entry(pointers, choices.arguments.data(),
                           arena + step.locals + thread * choices.local_bytes, first, end);
                   });
    }
  }

  void run_steps(const Call& call, std::byte* arena, void** pointers) const {
    if (call.timings == nullptr) {
      for (const BoundStep& step : steps_) run_step(step, call, arena, pointers);
      return;
    }
    Timings& timings = *call.timings;
    timings.device_seconds = 0;
    timings.steps.assign(timings.per_step ? sized_->steps.size() : 0, 0.0);
    for (const BoundStep& step : steps_) {
      const auto start = std::chrono::steady_clock::now();
      run_step(step, call, arena, pointers);
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      timings.device_seconds += taken.count();
      if (timings.per_step) timings.steps[step.number] = taken.count();
    }
  }

  std::shared_ptr<const planner::SizedPlan> sized_;
  ArenaPool& arenas_;
  std::vector<BoundStep> steps_;
  std::vector<Binding> bindings_;
  std::size_t most_bindings_ = 0;
};

}  // namespace

void* constant_address(const ir::Plan& plan, int buffer, const std::vector<Tensor>& weights) {
  const ir::Buffer& described = plan.buffers[buffer];
  if (described.kind == ir::BufferKind::weight) return weights[described.port].data();
  if (described.kind != ir::BufferKind::constant) return nullptr;
  // Kernels take all their buffers alike, and never write this one.
  return const_cast<std::byte*>(plan.graph.nodes[described.node].data->data());
}

std::unique_ptr<Launch> make_cpu_launch(std::shared_ptr<const planner::SizedPlan> sized,
                                        const std::vector<ReadyStep>& steps,
                                        const std::vector<Tensor>& weights, ArenaPool& arenas) {
  return std::make_unique<CpuLaunch>(std::move(sized), steps, weights, arenas);
}

}  // namespace andon::runtime
