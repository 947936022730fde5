#include "codegen/vulkan/schedule/row_passes.hpp"

#include <algorithm>

#include "codegen/row_patterns.hpp"
#include "codegen/vulkan/schedule/traffic.hpp"

namespace andon::codegen::vulkan {
namespace {

using ir::ExprId;

/// More would only fill the registers, since this many already keep memory busy.
constexpr std::size_t kMostLoadsAhead = 4;

int words_of(const ir::Expr& expr, ExprId id) { return value_bytes(expr[id].type) / 4; }

/// Groups the stages into passes, and adds a last pass for `per_element`.
std::vector<RowPass> group_stages(const ir::Kernel& kernel, bool allow_online) {
  const auto& body = std::get<ir::ReduceBody>(kernel.body);
  if (is_search_for_max(kernel, body)) {
    return {{.stages = {0}, .online = {{0, 1, true}}, .effects = body.stages[0].hook.effects},
            {.effects = body.per_element.effects}};
  }
  std::vector<RowPass> passes;
  const auto pass_of = [&](const ir::Stage& stage) -> RowPass& {
    passes.resize(std::max(passes.size(), static_cast<std::size_t>(stage.pass) + 1));
    return passes[static_cast<std::size_t>(stage.pass)];
  };
  for (int i = 0; i < std::ssize(body.stages); ++i) {
    const ir::Stage& stage = body.stages[static_cast<std::size_t>(i)];
    // An effect would see terms that were scaled by a max that is not yet final.
    if (allow_online && stage.max_stage >= 0 && stage.hook.effects.empty()) {
      auto& online = pass_of(body.stages[static_cast<std::size_t>(stage.max_stage)]).online;
      if (std::ranges::find(online, stage.max_stage, &RowPass::Online::max) == online.end()) {
        online.push_back({stage.max_stage, i});
        continue;
      }
    }
    RowPass& pass = pass_of(stage);
    pass.stages.push_back(i);
    pass.effects.insert(pass.effects.end(), stage.hook.effects.begin(), stage.hook.effects.end());
  }
  std::erase_if(passes, [](const RowPass& pass) { return pass.stages.empty(); });
  passes.push_back({.effects = body.per_element.effects});
  return passes;
}

std::vector<ExprId> roots_of(const ir::ReduceBody& body, const RowPass& pass) {
  std::vector<ExprId> roots = pass.effects;
  for (const int stage : pass.stages) {
    roots.push_back(body.stages[static_cast<std::size_t>(stage)].hook.value);
  }
  return roots;
}

std::vector<ExprId> choose_prefetched_loads(const ir::Kernel& kernel,
                                            std::span<const ExprId> roots) {
  std::vector<ExprId> loads = outermost_loads(kernel.expr, roots);
  std::erase_if(loads, [&](ExprId id) { return !kernel.expr[id].varies_along(kernel.rank() - 1); });
  loads.resize(std::min(loads.size(), kMostLoadsAhead));
  return loads;
}

/// Moves each guard of `per_element` to the first pass that computes its value. Otherwise a value
/// that only the guard needs would stay live to the end, doubling a log-softmax's registers.
void hoist_guards(const ir::Kernel& kernel, const ir::ReduceBody& body,
                  std::vector<RowPass>& passes) {
  const ir::Expr& expr = kernel.expr;
  std::vector<bool> known(body.stages.size());
  const auto is_ready = [&](ExprId id) {
    return expr[id].form != ir::Form::result || known[static_cast<std::size_t>(expr[id].slot)];
  };
  std::vector<ExprId>& effects = passes.back().effects;
  for (RowPass& pass : std::span(passes).first(passes.size() - 1)) {
    const std::vector<ExprId> computed = ir::needed(expr, roots_of(body, pass));
    const auto stays = [&](ExprId id) {
      return expr[id].form != ir::Form::guard ||
             !std::ranges::binary_search(computed, expr[id].value()) ||
             !std::ranges::all_of(ir::needed(expr, std::span(&id, 1)), is_ready);
    };
    const auto moved = std::ranges::stable_partition(effects, stays);
    pass.effects.insert(pass.effects.end(), moved.begin(), moved.end());
    effects.erase(moved.begin(), moved.end());
    for (const int stage : pass.stages) known[static_cast<std::size_t>(stage)] = true;
  }
}

/// For each value, whether it is computed from the row's elements, and so is worth keeping in
/// registers. The others are cheaper to compute again.
std::vector<bool> worth_keeping(const ir::Kernel& kernel) {
  std::vector<bool> worth;
  for (const ir::Instr& instr : kernel.expr.instrs) {
    const bool computed = instr.form == ir::Form::scalar || instr.form == ir::Form::round;
    worth.push_back((instr.reads_memory() && instr.varies_along(kernel.rank() - 1)) ||
                    (computed && std::ranges::any_of(instr.args, [&](ExprId arg) {
                       return arg != ir::kNoExpr && worth[static_cast<std::size_t>(arg)];
                     })));
  }
  return worth;
}

}  // namespace

RowPasses row_passes_in_registers(const ir::Kernel& kernel) {
  const auto& body = std::get<ir::ReduceBody>(kernel.body);
  const ir::Expr& expr = kernel.expr;
  const std::vector<bool> worth = worth_keeping(kernel);
  RowPasses passes{group_stages(kernel, false)};
  std::vector<RowPass>& list = passes.list;
  hoist_guards(kernel, body, list);

  // Find the values that a pass can reuse from an earlier one. The first pass's prefetched loads
  // count as computed before it.
  constexpr int kPrefetched = -1;
  constexpr int kNever = -2;
  std::vector<int> defined_in(expr.instrs.size(), kNever);
  std::vector<int> last_used_in(expr.instrs.size(), kNever);
  list[0].prefetched_loads = choose_prefetched_loads(kernel, roots_of(body, list[0]));
  for (const ExprId id : list[0].prefetched_loads)
    defined_in[static_cast<std::size_t>(id)] = kPrefetched;
  for (int p = 0; p < std::ssize(list); ++p) {
    RowPass& pass = list[static_cast<std::size_t>(p)];
    std::vector<bool> wanted(expr.instrs.size());
    for (const ExprId root : roots_of(body, pass)) wanted[static_cast<std::size_t>(root)] = true;
    for (ExprId id = expr.size(); id-- > 0;) {
      const auto index = static_cast<std::size_t>(id);
      if (!wanted[index]) continue;
      if (worth[index] && defined_in[index] != kNever) {
        pass.live_in.insert(pass.live_in.begin(), id);
        last_used_in[index] = p;
        continue;
      }
      defined_in[index] = p;
      for (const ExprId arg : expr[id].args) {
        if (arg != ir::kNoExpr) wanted[static_cast<std::size_t>(arg)] = true;
      }
    }
  }

  std::vector<int> live_words(list.size());
  for (ExprId id = 0; id < expr.size(); ++id) {
    const int defined = defined_in[static_cast<std::size_t>(id)];
    const int last = last_used_in[static_cast<std::size_t>(id)];
    if (last == kNever) continue;
    if (defined != kPrefetched) list[static_cast<std::size_t>(defined)].live_out.push_back(id);
    for (int p = defined + 1; p <= last; ++p) {
      live_words[static_cast<std::size_t>(p)] += words_of(expr, id);
    }
    passes.reuses_values = passes.reuses_values || last > 0;
  }
  passes.live_words = std::max(std::ranges::max(live_words), 1);

  // What only the last pass loads, such as a norm's weights, is prefetched a chunk at a time, and
  // so doesn't count toward the live words.
  RowPass& last = list.back();
  if (list.size() > 1) {
    last.prefetched_loads = choose_prefetched_loads(kernel, last.effects);
    std::erase_if(last.prefetched_loads, [&](ExprId id) {
      return defined_in[static_cast<std::size_t>(id)] != std::ssize(list) - 1;
    });
    last.live_in.insert(last.live_in.end(), last.prefetched_loads.begin(),
                        last.prefetched_loads.end());
  }
  return passes;
}

RowPasses streamed_row_passes(const ir::Kernel& kernel) {
  const auto& body = std::get<ir::ReduceBody>(kernel.body);
  RowPasses passes{group_stages(kernel, true)};
  for (RowPass& pass : passes.list) {
    pass.live_in = pass.prefetched_loads = choose_prefetched_loads(kernel, roots_of(body, pass));
    int words = 0;
    for (const ExprId id : pass.live_in) words += words_of(kernel.expr, id);
    passes.live_words = std::max(passes.live_words, words);
  }
  return passes;
}

}  // namespace andon::codegen::vulkan
