#include "codegen/planner/gpu_sweeps.hpp"

#include <algorithm>

#include "codegen/planner/gpu_traffic.hpp"

namespace andon::planner {
namespace {

using ir::ExprId;

/// More would fill the registers, and put no more in flight than memory can take.
constexpr std::size_t kMostEarlyLoads = 4;

int words_of(const ir::Expr& expr, ExprId id) { return expr[id].type == ir::Type::i64 ? 2 : 1; }

/// The stages by pass, and then `per_element`.
std::vector<Sweep> group_stages(const ir::ReduceBody& body, bool allow_online) {
  std::vector<Sweep> sweeps;
  const auto sweep_of = [&](const ir::Stage& stage) -> Sweep& {
    sweeps.resize(std::max(sweeps.size(), static_cast<std::size_t>(stage.pass) + 1));
    return sweeps[static_cast<std::size_t>(stage.pass)];
  };
  for (int i = 0; i < std::ssize(body.stages); ++i) {
    const ir::Stage& stage = body.stages[static_cast<std::size_t>(i)];
    // An effect would see terms that were scaled by a max that is not yet final.
    if (allow_online && stage.max_stage >= 0 && stage.hook.effects.empty()) {
      auto& online = sweep_of(body.stages[static_cast<std::size_t>(stage.max_stage)]).online;
      if (std::ranges::find(online, stage.max_stage, &Sweep::Online::max) == online.end()) {
        online.push_back({stage.max_stage, i});
        continue;
      }
    }
    Sweep& sweep = sweep_of(stage);
    sweep.stages.push_back(i);
    sweep.effects.insert(sweep.effects.end(), stage.hook.effects.begin(), stage.hook.effects.end());
  }
  std::erase_if(sweeps, [](const Sweep& sweep) { return sweep.stages.empty(); });
  sweeps.push_back({.effects = body.per_element.effects});
  return sweeps;
}

std::vector<ExprId> roots_of(const ir::ReduceBody& body, const Sweep& sweep) {
  std::vector<ExprId> roots = sweep.effects;
  for (const int stage : sweep.stages) {
    roots.push_back(body.stages[static_cast<std::size_t>(stage)].hook.value);
  }
  return roots;
}

std::vector<ExprId> choose_early_loads(const ir::Kernel& kernel, std::span<const ExprId> roots) {
  std::vector<ExprId> loads = outermost_loads(kernel.expr, roots);
  std::erase_if(loads, [&](ExprId id) { return !kernel.expr[id].varies_along(kernel.rank() - 1); });
  loads.resize(std::min(loads.size(), kMostEarlyLoads));
  return loads;
}

/// Moves each guard of `per_element` to the first sweep that has its value at hand. Otherwise what
/// only the guard needs would be held to the end: log-softmax would fill twice the registers.
void hoist_guards(const ir::Kernel& kernel, const ir::ReduceBody& body,
                  std::vector<Sweep>& sweeps) {
  const ir::Expr& expr = kernel.expr;
  std::vector<bool> known(body.stages.size());
  const auto is_ready = [&](ExprId id) {
    return expr[id].form != ir::Form::result || known[static_cast<std::size_t>(expr[id].slot)];
  };
  std::vector<ExprId>& effects = sweeps.back().effects;
  for (Sweep& sweep : std::span(sweeps).first(sweeps.size() - 1)) {
    const std::vector<ExprId> at_hand = ir::needed(expr, roots_of(body, sweep));
    const auto stays = [&](ExprId id) {
      return expr[id].form != ir::Form::guard ||
             !std::ranges::binary_search(at_hand, expr[id].value()) ||
             !std::ranges::all_of(ir::needed(expr, std::span(&id, 1)), is_ready);
    };
    const auto moved = std::ranges::stable_partition(effects, stays);
    sweep.effects.insert(sweep.effects.end(), moved.begin(), moved.end());
    effects.erase(moved.begin(), moved.end());
    for (const int stage : sweep.stages) known[static_cast<std::size_t>(stage)] = true;
  }
}

/// Whether each value comes from the row's elements. The rest are cheaper to compute again.
std::vector<bool> worth_keeping(const ir::Kernel& kernel) {
  std::vector<bool> worth;
  for (const ir::Instr& instr : kernel.expr.instrs) {
    const bool computed = instr.form == ir::Form::scalar || instr.form == ir::Form::round;
    worth.push_back((instr.form == ir::Form::load && instr.varies_along(kernel.rank() - 1)) ||
                    (computed && std::ranges::any_of(instr.args, [&](ExprId arg) {
                       return arg != ir::kNoExpr && worth[static_cast<std::size_t>(arg)];
                     })));
  }
  return worth;
}

}  // namespace

Sweeps sweeps_in_registers(const ir::Kernel& kernel) {
  const auto& body = std::get<ir::ReduceBody>(kernel.body);
  const ir::Expr& expr = kernel.expr;
  const std::vector<bool> worth = worth_keeping(kernel);
  Sweeps sweeps{group_stages(body, false)};
  std::vector<Sweep>& list = sweeps.list;
  hoist_guards(kernel, body, list);

  // Sweep p takes over a value that an earlier one made. Early loads count as made before sweep 0.
  constexpr int kEarly = -1;
  constexpr int kNever = -2;
  std::vector<int> made_in(expr.instrs.size(), kNever);
  std::vector<int> last_taken_in(expr.instrs.size(), kNever);
  list[0].early_loads = choose_early_loads(kernel, roots_of(body, list[0]));
  for (const ExprId id : list[0].early_loads) made_in[static_cast<std::size_t>(id)] = kEarly;
  for (int p = 0; p < std::ssize(list); ++p) {
    Sweep& sweep = list[static_cast<std::size_t>(p)];
    std::vector<bool> wanted(expr.instrs.size());
    for (const ExprId root : roots_of(body, sweep)) wanted[static_cast<std::size_t>(root)] = true;
    for (ExprId id = expr.size(); id-- > 0;) {
      const auto place = static_cast<std::size_t>(id);
      if (!wanted[place]) continue;
      if (worth[place] && made_in[place] != kNever) {
        sweep.takes.insert(sweep.takes.begin(), id);
        last_taken_in[place] = p;
        continue;
      }
      made_in[place] = p;
      for (const ExprId arg : expr[id].args) {
        if (arg != ir::kNoExpr) wanted[static_cast<std::size_t>(arg)] = true;
      }
    }
  }

  std::vector<int> held_before(list.size());
  for (ExprId id = 0; id < expr.size(); ++id) {
    const int made = made_in[static_cast<std::size_t>(id)];
    const int last = last_taken_in[static_cast<std::size_t>(id)];
    if (last == kNever) continue;
    if (made != kEarly) list[static_cast<std::size_t>(made)].keeps.push_back(id);
    for (int p = made + 1; p <= last; ++p) {
      held_before[static_cast<std::size_t>(p)] += words_of(expr, id);
    }
    sweeps.reuses = sweeps.reuses || last > 0;
  }
  sweeps.words = std::ranges::max(held_before);

  // What only the last sweep reads, as a norm's weights, passes through a few chunks at a time.
  Sweep& last = list.back();
  if (list.size() > 1) {
    last.early_loads = choose_early_loads(kernel, last.effects);
    std::erase_if(last.early_loads, [&](ExprId id) {
      return made_in[static_cast<std::size_t>(id)] != std::ssize(list) - 1;
    });
    last.takes.insert(last.takes.end(), last.early_loads.begin(), last.early_loads.end());
  }
  return sweeps;
}

Sweeps streamed_sweeps(const ir::Kernel& kernel) {
  const auto& body = std::get<ir::ReduceBody>(kernel.body);
  Sweeps sweeps{group_stages(body, true)};
  for (Sweep& sweep : sweeps.list) {
    sweep.takes = sweep.early_loads = choose_early_loads(kernel, roots_of(body, sweep));
    int words = 0;
    for (const ExprId id : sweep.takes) words += words_of(kernel.expr, id);
    sweeps.words = std::max(sweeps.words, words);
  }
  return sweeps;
}

}  // namespace andon::planner
