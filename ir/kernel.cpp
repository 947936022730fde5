#include "ir/kernel.hpp"

#include <algorithm>

#include "ir/strings.hpp"

namespace andon::ir {
namespace {

std::uint32_t bit(int axis) { return 1U << axis; }

template <typename H, typename K>
std::vector<H*> hooks_of(K& kernel) {
  if (auto* map = std::get_if<MapBody>(&kernel.body)) return {&map->body};
  if (auto* scan = std::get_if<ScanBody>(&kernel.body)) return {&scan->term, &scan->store};
  if (auto* m = std::get_if<MatmulBody>(&kernel.body)) return {&m->a, &m->b, &m->store};
  if (auto* a = std::get_if<AttentionBody>(&kernel.body)) {
    return {&a->q, &a->k, &a->v, &a->score, &a->store};
  }
  auto& rows = std::get<ReduceBody>(kernel.body);
  std::vector<H*> all;
  all.reserve(rows.stages.size() + 2);
  for (auto& stage : rows.stages) all.push_back(&stage.hook);
  all.insert(all.end(), {&rows.per_row, &rows.per_element});
  return all;
}

/// For each of `hooks(kernel)`, the axes along which it must not vary.
std::vector<std::uint32_t> forbidden_axes(const Kernel& kernel) {
  if (std::holds_alternative<MatmulBody>(kernel.body)) {
    const MatmulAxes axes(kernel);
    return {bit(axes.n), bit(axes.m), bit(axes.k)};
  }
  if (std::holds_alternative<AttentionBody>(kernel.body)) {
    const AttentionAxes axes(kernel);
    const std::uint32_t query = bit(axes.query);
    const std::uint32_t key = bit(axes.key);
    const std::uint32_t depth = bit(axes.depth);
    const std::uint32_t value = bit(axes.value_depth);
    return {key | value, query | value, query | depth, depth | value, key | depth};
  }
  std::vector<std::uint32_t> forbidden(hooks(kernel).size());
  if (std::holds_alternative<ReduceBody>(kernel.body)) forbidden.end()[-2] = bit(kernel.rank() - 1);
  return forbidden;
}

bool is_well_typed(const Kernel& kernel, ExprId id) {
  const Instr& instr = kernel.expr[id];
  const auto type_is = [&](ExprId arg, Type type) {
    return arg == kNoExpr || kernel.expr[arg].type == type;
  };
  switch (instr.form) {
    case Form::parameter: return instr.slot < kernel.parameters;
    case Form::coordinate: return instr.slot < kernel.rank();
    case Form::round: return type_is(instr.value(), Type::f32);
    case Form::guard:
      return instr.slot < kernel.guards && type_is(instr.predicate(), Type::boolean);
    case Form::load:
    case Form::store: {
      const KernelBuffer& buffer = kernel.buffer(id);
      return buffer.written == (instr.form == Form::store) &&
             std::ssize(kernel.access(id).strides) == kernel.rank() &&
             type_is(instr.form == Form::load ? id : instr.value(), compute_type(buffer.dtype)) &&
             type_is(instr.offset(), Type::index) && type_is(instr.predicate(), Type::boolean);
    }
    case Form::scalar: {
      if (instr.op == ScalarOp::cast || instr.op == ScalarOp::bitcast) return true;
      const bool selects = instr.op == ScalarOp::where;
      const Type type = kernel.expr[instr.args[selects ? 1 : 0]].type;
      return type_is(instr.args[0], selects ? Type::boolean : type) &&
             type_is(instr.args[1], type) && type_is(instr.args[2], type) &&
             instr.type == (info(instr.op).gives_bool ? Type::boolean : type);
    }
    default: return true;
  }
}

}  // namespace

std::string_view skeleton_name(const Kernel& kernel) {
  constexpr std::array<std::string_view, 5> kNames{"map", "reduce", "scan", "matmul", "attention"};
  return kNames[kernel.body.index()];
}

std::vector<const Hook*> hooks(const Kernel& kernel) { return hooks_of<const Hook>(kernel); }
std::vector<Hook*> hooks(Kernel& kernel) { return hooks_of<Hook>(kernel); }

std::vector<ExprId> roots(const Kernel& kernel) {
  std::vector<ExprId> all;
  for (const Hook* hook : hooks(kernel)) {
    if (hook->value != kNoExpr) all.push_back(hook->value);
    all.insert(all.end(), hook->effects.begin(), hook->effects.end());
  }
  return all;
}

ExprId plain_load(const Kernel& kernel, const Hook& hook) {
  if (hook.value == kNoExpr || !hook.effects.empty()) return kNoExpr;
  const Instr& instr = kernel.expr[hook.value];
  const bool plain =
      instr.form == Form::load && instr.offset() == kNoExpr && instr.predicate() == kNoExpr;
  return plain ? hook.value : kNoExpr;
}

bool is_constant(const Kernel& kernel, const Hook& hook) {
  return hook.effects.empty() && std::ranges::all_of(needed(kernel.expr, hook), [&](ExprId id) {
           const Form form = kernel.expr[id].form;
           return form != Form::result && (form != Form::load || kernel.buffer(id).constant);
         });
}

void verify(const Kernel& kernel) {
  for (ExprId id = 0; id < kernel.expr.size(); ++id) {
    const bool ordered =
        std::ranges::all_of(kernel.expr[id].args, [&](ExprId a) { return a < id; });
    if (!ordered || !is_well_typed(kernel, id)) {
      ensure(false, "instruction ", id, " is malformed in\n", print(kernel));
    }
  }
  const auto all = hooks(kernel);
  const auto forbidden = forbidden_axes(kernel);
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const ExprId id : needed(kernel.expr, *all[i])) {
      if ((kernel.expr[id].axes & forbidden[i]) != 0) {
        ensure(false, "hook ", i, " varies along another's axis in\n", print(kernel));
      }
    }
  }
}

}  // namespace andon::ir
