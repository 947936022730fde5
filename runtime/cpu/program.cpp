// One executable on the CPU: its kernels' code, its packed weights and its arenas.
#include <algorithm>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>

#include "codegen/cpu/compile.hpp"
#include "codegen/planner/cpu_choices.hpp"
#include "ir/float_state.hpp"
#include "ir/strings.hpp"
#include "runtime/cpu/fork_gate.hpp"
#include "runtime/cpu/launch.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "runtime/disk_cache.hpp"

namespace andon::runtime {
namespace {

/// Runs `job` for each number below `count`, and throws what the first of them threw.
void run_jobs(std::size_t count, int threads, const std::function<void(std::size_t)>& job) {
  std::vector<std::exception_ptr> errors(count);
  parallel_for(static_cast<std::int64_t>(count), threads,
               [&](int, std::int64_t first, std::int64_t end) {
                 for (std::int64_t i = first; i < end; ++i) {
                   try {
                     job(i);
                   } catch (...) {
                     errors[i] = std::current_exception();
                   }
                 }
               });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

std::shared_ptr<const Code> build(const CpuTarget& target, const ir::Kernel& kernel,
                                  const planner::Schedule& schedule) {
  const std::string key = codegen::cpu::code_key(target, kernel, schedule);
  if (auto loaded = find_code(key)) return loaded;
  const std::string object = cached_kernel(key, [&] {
    const ForkGate gate;
    return codegen::cpu::compile_kernel(target, kernel, schedule);
  });
  std::vector<std::string> symbols;
  symbols.reserve(schedule.cpu->phases + 1);
  for (int phase = 0; phase < schedule.cpu->phases; ++phase) {
    symbols.push_back(codegen::cpu::phase_symbol(phase));
  }
  if (schedule.cpu->packed_bytes > 0) symbols.emplace_back(codegen::cpu::kPackSymbol);
  return load_code(key, object, symbols);
}

class CpuProgram final : public Program {
 public:
  CpuProgram(CpuTarget target, std::vector<Tensor> weights)
      : target_(std::move(target)), weights_(std::move(weights)) {}

  std::unique_ptr<Launch> prepare(std::shared_ptr<const planner::SizedPlan> sized) override {
    const ir::DefaultFloatState float_state;
    std::vector<ReadyStep> steps(sized->steps.size());
    find_or_build(*sized, steps);
    find_or_pack(*sized, steps);
    return make_cpu_launch(std::move(sized), steps, weights_, arenas_);
  }

 private:
  /// Holding the kernel keeps its address from naming another.
  using Variant = std::pair<std::shared_ptr<const ir::Kernel>, std::string>;
  struct Packed {
    std::unique_ptr<Block> memory;
    std::shared_ptr<const ir::Plan>
        plan;  ///< It owns the constants whose addresses are in the key.
  };

  /// The maps are locked only to look and to add, so threads that miss together may both build.
  template <typename Action>
  void locked(const Action& action) {
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    action();
  }

  void find_or_build(const planner::SizedPlan& sized, std::vector<ReadyStep>& steps) {
    std::map<Variant, std::vector<std::size_t>> missing;
    locked([&] {
      for (std::size_t i = 0; i < steps.size(); ++i) {
        if (sized.steps[i].skipped) continue;
        const Variant variant{sized.plan->steps[i].kernel, sized.steps[i].schedule.variant};
        if (const auto found = code_.find(variant); found != code_.end()) {
          steps[i].code = found->second.get();
        } else {
          missing[variant].push_back(i);
        }
      }
    });
    const std::vector<std::pair<Variant, std::vector<std::size_t>>> jobs(missing.begin(),
                                                                         missing.end());
    run_jobs(jobs.size(), sized.threads, [&](std::size_t job) {
      const auto& [variant, users] = jobs[job];
      const auto code = build(target_, *variant.first, sized.steps[users[0]].schedule);
      locked([&] {
        const Code* kept = code_.try_emplace(variant, code).first->second.get();
        for (const std::size_t i : users) steps[i].code = kept;
      });
    });
  }

  /// All that decides a packed operand's bytes. Plans for other layouts of the inputs have other
  /// kernels, and share it all the same.
  std::string packing_key(const ir::Plan& plan, const ir::Step& step,
                          const planner::CpuMatmul& matmul) const {
    const ir::Kernel& kernel = *step.kernel;
    const planner::ProductView view(kernel, matmul.swapped);
    const ir::Instr& operand = kernel.expr[view.b->value];
    std::string key = ir::cat(matmul.pairs, " ", matmul.tile.vectors, " ", matmul.depth.value);
    std::vector<int> axes;
    for (int axis = 0; axis < ir::MatmulAxes(kernel).m; ++axis) {
      if (operand.varies_along(axis)) axes.push_back(axis);
    }
    axes.insert(axes.end(), {view.depth, view.columns});
    for (const int axis : axes) key += ir::cat(" ", kernel.extents[axis].value);
    const auto name = [&](int buffer) {
      key +=
          ir::cat(" ", reinterpret_cast<std::intptr_t>(constant_address(plan, buffer, weights_)));
    };
    if (ir::plain_load(kernel, *view.b) == ir::kNoExpr) {
      for (const int buffer : step.buffers) name(buffer);
      return ir::cat(key, " ", matmul.swapped, " ", kernel.key);
    }
    const ir::Access& access = kernel.access(view.b->value);
    name(step.buffers[access.buffer]);
    for (const int axis : axes) key += ir::cat(" ", access.strides[axis].value);
    return ir::cat(key, " ", access.offset.value, " ", kernel.buffer(view.b->value).dtype);
  }

  std::unique_ptr<Block> pack(const planner::SizedPlan& sized, std::size_t step,
                              const Code& code) const {
    const planner::CpuChoices& choices = *sized.steps[step].schedule.cpu;
    auto packed = std::make_unique<Block>(choices.packed_bytes);
    const Block local(choices.local_bytes);
    std::vector<void*> pointers(codegen::cpu::kFirstBufferSlot);
    pointers[codegen::cpu::kPackedSlot] = packed->data();
    for (const int buffer : sized.plan->steps[step].buffers) {
      pointers.push_back(constant_address(*sized.plan, buffer, weights_));
    }
    code.entries.back()(pointers.data(), choices.arguments.data(), local.data(), 0, 1);
    return packed;
  }

  void find_or_pack(const planner::SizedPlan& sized, std::vector<ReadyStep>& steps) {
    std::map<std::string, std::vector<std::size_t>> missing;
    locked([&] {
      for (std::size_t i = 0; i < steps.size(); ++i) {
        if (steps[i].code == nullptr || sized.steps[i].schedule.cpu->packed_bytes == 0) continue;
        const auto& matmul = std::get<planner::CpuMatmul>(sized.steps[i].schedule.cpu->body);
        const std::string key = packing_key(*sized.plan, sized.plan->steps[i], matmul);
        if (const auto found = packed_.find(key); found != packed_.end()) {
          steps[i].packed = found->second.memory->data();
        } else {
          missing[key].push_back(i);
        }
      }
    });
    const std::vector<std::pair<std::string, std::vector<std::size_t>>> jobs(missing.begin(),
                                                                             missing.end());
    run_jobs(jobs.size(), sized.threads, [&](std::size_t job) {
      const auto& [key, users] = jobs[job];
      Packed packed{pack(sized, users[0], *steps[users[0]].code), sized.plan};
      locked([&] {
        std::byte* kept = packed_.try_emplace(key, std::move(packed)).first->second.memory->data();
        for (const std::size_t i : users) steps[i].packed = kept;
      });
    });
  }

  CpuTarget target_;
  std::vector<Tensor> weights_;
  ArenaPool arenas_;
  std::mutex mutex_;
  std::map<Variant, std::shared_ptr<const Code>> code_;
  std::unordered_map<std::string, Packed> packed_;
};

}  // namespace

std::unique_ptr<Program> make_cpu_program(const Target& target, std::vector<Tensor> weights) {
  return std::make_unique<CpuProgram>(target.cpu, std::move(weights));
}

}  // namespace andon::runtime
