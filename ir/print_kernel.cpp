// A kernel as text. Without labels this is its key, so it must show all that decides the code.
#include "ir/graph.hpp"
#include "ir/kernel.hpp"
#include "ir/strings.hpp"

namespace andon::ir {
namespace {

std::string dim_text(const Dim& dim) {
  if (dim.is_constant()) return cat(dim.value);
  return dim.value == 1 ? cat('p', dim.parameter) : cat('p', dim.parameter, '|', dim.value);
}

std::string place_text(const Kernel& kernel, ExprId id) {
  const Access& access = kernel.access(id);
  std::string sum = access.offset.is(0) ? "" : dim_text(access.offset);
  const auto add = [&](const std::string& term) { sum += sum.empty() ? term : " + " + term; };
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const Dim& stride = access.strides[axis];
    if (!stride.is(0)) add(cat(stride.is(1) ? "" : dim_text(stride) + " * ", 'i', axis));
  }
  if (kernel.expr[id].offset() != kNoExpr) add(cat('%', kernel.expr[id].offset()));
  return cat('b', access.buffer, '[', sum.empty() ? "0" : sum, ']');
}

std::string checks_text(std::uint8_t checks) {
  return cat((checks & kNan) != 0 ? " nan" : "", (checks & kPositiveInf) != 0 ? " +inf" : "",
             (checks & kNegativeInf) != 0 ? " -inf" : "");
}

std::string instr_text(const Kernel& kernel, ExprId id) {
  const Instr& instr = kernel.expr[id];
  std::string text;
  switch (instr.form) {
    case Form::constant:
      return instr.type == Type::f32 ? cat(static_cast<float>(instr.number.real))
                                     : cat(instr.number.integer);
    case Form::parameter: return cat('p', instr.slot);
    case Form::coordinate: return cat('i', instr.slot);
    case Form::result: return cat("result ", instr.slot);
    case Form::round: return cat("round %", instr.value(), " to ", instr.storage);
    case Form::scalar:
      text = info(instr.op).name;
      for (const ExprId arg : instr.args) text += arg == kNoExpr ? "" : cat(" %", arg);
      return text;
    case Form::load: text = cat("load ", place_text(kernel, id)); break;
    case Form::store: text = cat("store %", instr.value(), " in ", place_text(kernel, id)); break;
    case Form::guard:
      text = cat("guard ", instr.slot, " on %", instr.value(), " as ", instr.storage,
                 checks_text(instr.checks));
      break;
  }
  return instr.predicate() == kNoExpr ? text : cat(text, " if %", instr.predicate());
}

/// What stands before each of `hooks(kernel)`.
std::vector<std::string> hook_names(const Kernel& kernel) {
  if (const auto* rows = std::get_if<ReduceBody>(&kernel.body)) {
    std::vector<std::string> names;
    for (const Stage& stage : rows->stages) {
      const Node reduce{.kind = NodeKind::reduce, .reduction = stage.reduction};
      names.push_back(cat("pass ", stage.pass, ' ', primitive_name(reduce),
                          stage.max_stage < 0 ? "" : cat(" under max ", stage.max_stage)));
    }
    names.insert(names.end(), {"per row", "per element"});
    return names;
  }
  if (std::holds_alternative<ScanBody>(kernel.body)) return {"term", "store"};
  if (std::holds_alternative<MatmulBody>(kernel.body)) return {"a", "b", "store"};
  if (std::holds_alternative<MapBody>(kernel.body)) return {"body"};
  return {"q", "k", "v", "score", "store"};
}

std::string heading(const Kernel& kernel) {
  std::string text = cat(skeleton_name(kernel), " over [");
  for (const Dim& extent : kernel.extents) {
    text += cat(text.back() == '[' ? "" : ", ", dim_text(extent));
  }
  text += cat("], ", kernel.parameters, " parameters, ", kernel.guards, " guards");
  if (const auto* matmul = std::get_if<MatmulBody>(&kernel.body)) {
    text += cat(", operands ", matmul->operand);
  }
  if (const auto* attention = std::get_if<AttentionBody>(&kernel.body)) {
    constexpr std::array<std::string_view, 3> kBadRows{"", ", masked rows give 0",
                                                       ", NaN rows give 0"};
    text += cat(", operands ", attention->operand,
                kBadRows[static_cast<std::size_t>(attention->bad_rows)]);
    if (attention->causal_offset) text += ", causal from " + dim_text(*attention->causal_offset);
  }
  return text + '\n';
}

}  // namespace

std::string print(const Kernel& kernel, bool labels) {
  const auto end_line = [&](const std::string& label) {
    std::string text = labels && !label.empty() ? "  # " + label : "";
    std::erase_if(text, [](char c) { return c == '\n' || c == '\r'; });
    return text + '\n';
  };
  std::string text = heading(kernel);
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    text += cat("  b", i, ": ", buffer.dtype, buffer.written ? " written" : "",
                buffer.constant ? " constant" : "", buffer.aligned ? "" : " unaligned",
                end_line(buffer.label));
  }
  for (ExprId id = 0; id < kernel.expr.size(); ++id) {
    const Instr& instr = kernel.expr[id];
    const bool has_value = instr.form != Form::store && instr.form != Form::guard;
    text += cat("  %", id, has_value ? cat(": ", to_string(instr.type), " = ") : ": ",
                instr_text(kernel, id), end_line(instr.label));
  }
  const auto all = hooks(kernel);
  const auto names = hook_names(kernel);
  for (std::size_t i = 0; i < all.size(); ++i) {
    text +=
        cat("  ", names[i], ':', all[i]->value == kNoExpr ? "" : cat(" gives %", all[i]->value));
    for (const ExprId effect : all[i]->effects) text += cat(" does %", effect);
    text += '\n';
  }
  return text;
}

}  // namespace andon::ir
