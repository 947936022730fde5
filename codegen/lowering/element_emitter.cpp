#include "codegen/lowering/element_emitter.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/fusion/windows.hpp"
#include "codegen/lowering/powers.hpp"
#include "codegen/passes/patterns.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::ExprId;
using ir::Form;
using ir::GuardReason;
using ir::kNoExpr;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;
using ir::Type;

/// Whether `a` is small enough not to overflow `dtype` at any size that fits in memory. Only then
/// may index arithmetic stand in for the type's own, which wraps.
bool cannot_wrap(const Affine& a, DType dtype) {
  constexpr double kSmall = 1 << 20;
  if (ir::is_narrow_integer(dtype)) return false;
  return std::abs(ir::estimate(a.offset)) <= kSmall &&
         std::ranges::all_of(a.terms, [&](const auto& term) {
           return std::abs(ir::estimate(term.second)) <= (dtype == i32 ? 1 : kSmall);
         });
}

/// An axis shorter than this has its indices checked as i32.
constexpr std::int64_t kShortAxis = 1 << 30;

/// An index as an i32. One that doesn't fit becomes kShortAxis.
ExprId saturated_index(KernelBuilder& builder, ExprId index) {
  if (builder[index].type != Type::i64) return builder.convert(index, Type::i32);
  const auto shifted = [&](ExprId x, std::int64_t bits) {
    return builder.scalar(ScalarOp::shift_right, x,
                          builder.constant(builder[x].type, {.integer = bits}));
  };
  const ExprId low = builder.convert(index, Type::i32);
  const ExprId high = builder.convert(shifted(index, 32), Type::i32);
  const ExprId fits = builder.scalar(ScalarOp::eq, high, shifted(low, 31));
  return builder.scalar(ScalarOp::where, fits, low,
                        builder.constant(Type::i32, {.integer = kShortAxis}));
}

/// Whether an op's result may lie outside a range of integers that holds its operands.
bool may_leave_range(const Node& map) {
  using enum ScalarOp;
  return is_map_of(map, {add, sub, mul, floor_div, pow, neg, abs, shift_left});
}

}  // namespace

LowerContext::LowerContext(const ir::Graph& graph, const Fusion& fusion,
                           const std::vector<Layout>& layouts)
    : graph(graph),
      fusion(fusion),
      buffers(graph, fusion, layouts),
      guards_at(graph.nodes.size()),
      output_guards(graph.outputs.size(), ir::kNoNode) {
  std::vector<bool> in_attention(graph.nodes.size());
  for (const AttentionMatch& match : fusion.matches.found) {
    for (const NodeId id : match.inner) in_attention[id] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.kind != NodeKind::guard) continue;
    if (node.guard.reason == GuardReason::output) {
      output_guards[node.guard.output] = id;
    } else if (node.guard.reason != GuardReason::user || in_attention[node.operands[0]]) {
      guards_at[node.operands.back()].push_back(id);
    }
  }
}

ElementEmitter::ElementEmitter(LowerContext& context, int group, KernelBuilder& builder,
                               IndexEmitter& indices)
    : context_(context),
      graph_(context.graph),
      group_(group),
      builder_(builder),
      indices_(indices) {}

void ElementEmitter::define(NodeId id, ExprId value) {
  defined_[id] = value;
  if (graph_[id].kind != NodeKind::map || !computed_.contains(id)) finish(id, value, {}, kNoExpr);
}

std::optional<ExprId> ElementEmitter::defined(NodeId id) const {
  const auto found = defined_.find(id);
  return found == defined_.end() ? std::nullopt : std::optional(found->second);
}

ExprId ElementEmitter::value(NodeId id, const Index& index, ExprId predicate) {
  for (const Emitted& known : emitted_[id]) {
    if (known.predicate == predicate && known.index == index) return known.value;
  }
  const ExprId result = compute(id, index, predicate);
  emitted_[id].push_back({index, predicate, result});
  return result;
}

ExprId ElementEmitter::compute(NodeId id, const Index& index, ExprId predicate) {
  const Node& node = graph_[id];
  const Assignment& assignment = context_.fusion.assignments[id];
  const bool is_recomputed =
      assignment.rematerialised || (assignment.fused && assignment.group == recomputed_group_);
  if (assignment.is_stored_elsewhere ||
      (assignment.group >= 0 && assignment.group < group_ && !is_recomputed)) {
    return load(id, index, predicate);
  }
  Index source = index;
  switch (node.kind) {
    case NodeKind::constant:
      if (const auto number = splat_value(graph_, id)) {
        return builder_.constant(ir::compute_type(node.dtype), *number);
      }
      [[fallthrough]];
    case NodeKind::input:
    case NodeKind::weight: return load(id, index, predicate);
    case NodeKind::size: return position({node.sizes[0]}, node.dtype);
    case NodeKind::iota: return position(index[0], node.dtype);
    case NodeKind::gather:
      return gather(id, index, value(node.operands[1], index, predicate), predicate);
    case NodeKind::update_slice: return update_slice(id, index, predicate);
    case NodeKind::concat: return concat(id, index, predicate);
    case NodeKind::window: return window(id, index, predicate);
    case NodeKind::map: {
      std::vector<ExprId> operands;
      operands.reserve(node.operands.size());
      for (const NodeId operand : node.operands) {
        operands.push_back(value(operand, index, predicate));
      }
      return apply(id, operands, predicate);
    }
    case NodeKind::reshape:
      source = indices_.space().reshape(index, node.shape, graph_[node.operands[0]].shape);
      break;
    case NodeKind::permute:
      for (int i = 0; i < node.rank(); ++i) source[node.axes[i]] = index[i];
      break;
    case NodeKind::slice:
      for (int i = 0; i < node.rank(); ++i) {
        source[i] = indices_.space().compact(index[i] * node.steps[i] + Affine{node.sizes[i]},
                                             graph_[node.operands[0]].shape[i]);
      }
      break;
    case NodeKind::broadcast: break;
    case NodeKind::reduce:
    case NodeKind::scan:
    case NodeKind::contract:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::guard: {
      if (anchors_) {
        const ExprId result = anchors_(id, index, predicate);
        finish(id, result, {}, predicate);
        return result;
      }
      // Otherwise the only such node that is reached here is attention's first product, which
      // `define` has bound to the skeleton's current product.
      const auto given = defined(id);
      ensure(given.has_value(), "node ", id, " is needed before its kernel has run");
      return given.value_or(kNoExpr);
    }
  }
  const Shape& from = graph_[node.operands[0]].shape;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1) source[i] = {};
  }
  const ExprId result = value(node.operands[0], source, predicate);
  finish(id, result, {}, predicate);
  return result;
}

ExprId ElementEmitter::load(NodeId id, const Index& index, ExprId predicate) {
  const Node& node = graph_[id];
  if (std::ranges::count(node.shape, Size(0)) > 0) {
    return builder_.constant(ir::compute_type(node.dtype), {});
  }
  const int buffer = context_.buffers.of_node(id);
  if (node.packed) {
    const Index row(index.begin(), index.end() - 1);
    const Shape strides = ir::contiguous_strides(Shape(node.shape.begin(), node.shape.end() - 1));
    const ExprId value = indices_.dequantize(buffer, linear(row, strides), index.back(), predicate);
    builder_.label(value, node.name);
    return builder_.cast(value, node.dtype);
  }
  const ExprId result = indices_.load({buffer, node.dtype},
                                      linear(index, context_.buffers[buffer].strides), predicate);
  builder_.label(result, graph_.source_of(id).name);
  return result;
}

ExprId ElementEmitter::position(const Affine& index, DType dtype) {
  const ExprId result = builder_.convert(indices_.value(index), ir::compute_type(dtype));
  if (ir::is_narrow_integer(dtype)) return builder_.wrap(result, dtype);
  if (is_integer(dtype)) affine_.emplace(result, index);
  return result;
}

ExprId ElementEmitter::nonnegative(const Affine& index) {
  const IndexSpace& space = indices_.space();
  if (space.provably_nonnegative(index)) return builder_.bool_constant(true);
  if (space.provably_nonnegative(Affine{-1} - index)) return builder_.bool_constant(false);
  const ExprId result =
      builder_.scalar(ScalarOp::ge, indices_.value({0, index.terms}), builder_.size(-index.offset));
  conditions_.emplace(result, index);
  return result;
}

const Affine* ElementEmitter::condition(ExprId id) const {
  const auto found = conditions_.find(id);
  return found == conditions_.end() ? nullptr : &found->second;
}

ElementEmitter::CheckedIndex ElementEmitter::check_index(NodeId id, ExprId given,
                                                         ExprId predicate) {
  const Node& node = graph_[id];
  const Size& length = graph_[node.operands[0]].shape[node.axes[0]];
  // Arithmetic in 32 bits takes half the instructions, or fewer.
  const bool is_short = length.is_constant() && length.value() < kShortAxis;
  const Type type = is_short ? Type::i32 : Type::i64;
  const ExprId zero = builder_.constant(type, {});
  const ExprId end = builder_.convert(builder_.size(length), type);
  ExprId pick = is_short ? saturated_index(builder_, given) : builder_.convert(given, type);
  if (node.wraps) {
    pick = builder_.scalar(ScalarOp::where, builder_.scalar(ScalarOp::lt, pick, zero),
                           builder_.scalar(ScalarOp::add, pick, end), pick);
  }
  const ExprId outside =
      builder_.scalar(ScalarOp::logical_or, builder_.scalar(ScalarOp::lt, pick, zero),
                      builder_.scalar(ScalarOp::ge, pick, end));
  for (const NodeId guard : context_.guards_at[id]) {
    if (graph_[guard].guard.reason == GuardReason::index) check(guard, outside, predicate);
  }
  // The minimum changes no value, but it lets the range analysis of sizing bound the offset.
  pick = builder_.convert(builder_.scalar(ScalarOp::where, outside, zero, pick), Type::index);
  return {builder_.scalar(ScalarOp::minimum, pick, builder_.size(max(length - 1, 0))), outside};
}

ExprId ElementEmitter::gather(NodeId id, const Index& index, ExprId given, ExprId predicate) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  const Size& length = graph_[node.operands[0]].shape[axis];
  Index source = index;
  IndexSpace& space = indices_.space();
  if (const auto known = as_affine(given);
      known && space.provably_nonnegative(*known) &&
      space.provably_nonnegative(Affine{length - 1} - *known)) {
    source[axis] = *known;
  } else {
    // An index that is out of range reads element 0, if the axis has one.
    const ExprId pick = check_index(id, given, predicate).index;
    source[axis] = space.add({.kind = Variable::Kind::dynamic, .extent = length, .value = pick});
    predicate = builder_.conjoin(predicate, nonnegative({length - 1}));
  }
  if (length == 1) source[axis] = {};
  const ExprId result = value(node.operands[0], source, predicate);
  finish(id, result, {}, predicate);
  return result;
}

ExprId ElementEmitter::update_slice(NodeId id, const Index& index, ExprId predicate) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  const Size& count = graph_[node.operands[1]].shape[axis];
  Index within = index;
  within[axis] = index[axis] - Affine{node.sizes[0]};
  const ExprId inside = builder_.scalar(ScalarOp::logical_and, nonnegative(within[axis]),
                                        nonnegative(Affine{count - 1} - within[axis]));
  const ExprId outside = builder_.scalar(ScalarOp::logical_not, inside);
  if (count == 1) within[axis] = {};
  const ExprId result = builder_.scalar(
      ScalarOp::where, inside, value(node.operands[1], within, builder_.conjoin(predicate, inside)),
      value(node.operands[0], index, builder_.conjoin(predicate, outside)));
  finish(id, result, {}, predicate);
  return result;
}

/// The graph's shifts take any count, and an instruction only those below its type's width.
ExprId ElementEmitter::shift(ScalarOp op, ExprId x, ExprId count) {
  const Type type = builder_[x].type;
  const std::int64_t most = type == Type::i32 ? 31 : 63;
  const std::int64_t known = builder_[count].number.integer;
  if (builder_[count].form == Form::constant && known >= 0 && known <= most) {
    return builder_.scalar(op, x, count);
  }
  const ExprId zero = builder_.constant(type, {});
  const ExprId last = builder_.constant(type, {.integer = most});
  const ExprId fits =
      builder_.scalar(ScalarOp::eq, builder_.scalar(ScalarOp::bitwise_and, count, last), count);
  const ExprId shifted =
      builder_.scalar(op, x, builder_.scalar(ScalarOp::where, fits, count, last));
  return op == ScalarOp::shift_right ? shifted
                                     : builder_.scalar(ScalarOp::where, fits, shifted, zero);
}

ExprId ElementEmitter::concat(NodeId id, const Index& index, ExprId predicate) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  struct Part {
    ExprId started;
    ExprId element;
  };
  std::vector<Part> parts;
  Index source = index;
  for (const NodeId part : node.operands) {
    const Size& length = graph_[part].shape[axis];
    const ExprId started =
        source == index ? builder_.bool_constant(true) : nonnegative(source[axis]);
    const ExprId here = builder_.conjoin(started, nonnegative(Affine{length - 1} - source[axis]));
    if (here == kNoExpr || !builder_.is_constant(here, 0)) {
      Index within = source;
      if (length == 1) within[axis] = {};
      parts.push_back({started, value(part, within, builder_.conjoin(predicate, here))});
    }
    source[axis] = source[axis] - Affine{length};
  }
  // The parts are selected by a balanced tree, so that the path to each is short.
  for (std::size_t width = 1; width < parts.size(); width *= 2) {
    for (std::size_t i = 0; i + width < parts.size(); i += 2 * width) {
      const auto [started, element] = parts[i + width];
      parts[i].element = builder_.scalar(ScalarOp::where, started, element, parts[i].element);
    }
  }
  const ExprId result =
      parts.empty() ? builder_.constant(ir::compute_type(node.dtype), {}) : parts[0].element;
  finish(id, result, {}, predicate);
  return result;
}

ExprId ElementEmitter::window(NodeId id, const Index& index, ExprId predicate) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  const Size& length = graph_[node.operands[0]].shape[axis];
  const Size& start = node.sizes[0];
  const Size last =
      start + (node.shape[axis] - 1) * node.steps[0] + (node.shape[axis + 1] - 1) * node.steps[1];
  Index source = index;
  source.erase(source.begin() + axis + 1);
  source[axis] = index[axis] * node.steps[0] + index[axis + 1] * node.steps[1] + Affine{start};
  ExprId inside = builder_.bool_constant(true);
  if (!ir::provably_nonnegative(start)) inside = nonnegative(source[axis]);
  if (!ir::provably_le(last + 1, length)) {
    inside = builder_.scalar(ScalarOp::logical_and, inside,
                             nonnegative(Affine{length - 1} - source[axis]));
  }
  overlap_ |= overlaps(node);

  ExprId result = value(node.operands[1], {}, predicate);
  if (!builder_.is_constant(inside, 0)) {
    // A load gives 0 where its predicate is false, so that fill needs no select.
    const bool fills_zero =
        builder_.is_constant(result, 0) && !std::signbit(builder_[result].number.real);
    if (length == 1) source[axis] = {};
    const ExprId element = value(node.operands[0], source, builder_.conjoin(predicate, inside));
    result = fills_zero && builder_[element].form == Form::load
                 ? element
                 : builder_.scalar(ScalarOp::where, inside, element, result);
  }
  finish(id, result, {}, predicate);
  return result;
}

std::optional<Affine> ElementEmitter::as_affine(ExprId id) const {
  if (const auto found = affine_.find(id); found != affine_.end()) return found->second;
  const ir::Instr& instr = builder_[id];
  if (instr.form != Form::constant || (instr.type != Type::i32 && instr.type != Type::i64)) {
    return std::nullopt;
  }
  const Affine constant{instr.number.integer};
  return cannot_wrap(constant, i32) ? std::optional(constant) : std::nullopt;
}

std::optional<Affine> ElementEmitter::affine_result(const Node& node,
                                                    const std::vector<ExprId>& x) const {
  const auto a = as_affine(x.front());
  const auto b = as_affine(x.back());
  if (!is_integer(node.dtype) || !a || !b) return std::nullopt;
  std::optional<Affine> result;
  if (node.op == ScalarOp::add) result = *a + *b;
  if (node.op == ScalarOp::sub) result = *a - *b;
  if (node.op == ScalarOp::neg) result = *a * Size(-1);
  if (node.op == ScalarOp::cast) result = a;
  if (node.op == ScalarOp::mul && a->terms.empty()) result = *b * a->offset;
  if (node.op == ScalarOp::mul && b->terms.empty()) result = *a * b->offset;
  return result && cannot_wrap(*result, node.dtype) ? result : std::nullopt;
}

ExprId ElementEmitter::compare_positions(ScalarOp op, const std::vector<ExprId>& operands) {
  if (!ir::is_ordering(op)) return kNoExpr;
  const auto a = as_affine(operands[0]);
  const auto b = as_affine(operands[1]);
  if (!a || !b) return kNoExpr;
  const Affine margin = op == ScalarOp::gt || op == ScalarOp::ge ? *a - *b : *b - *a;
  return nonnegative(op == ScalarOp::lt || op == ScalarOp::gt ? margin - Affine{1} : margin);
}

/// Emits a / b, as a product with b's reciprocal in two cases. One is a constant b in attention's
/// scores. The other is a softmax's sum or a square root, whose reciprocal can't overflow, when a
/// varies along an axis and b doesn't: the reciprocal can then be hoisted out of that loop.
ExprId ElementEmitter::divide(ExprId a, ExprId b) {
  const ir::Instr& divisor = builder_[b];
  constexpr double kSafe = 1e30;
  const double magnitude = std::abs(divisor.number.real);
  if (in_scores_ && divisor.form == Form::constant && magnitude > 1 / kSafe && magnitude < kSafe) {
    return builder_.scalar(ScalarOp::mul, a, builder_.f32_constant(1 / divisor.number.real));
  }
  if ((builder_[a].axes & ~divisor.axes) != 0 &&
      (softmax_sums_.contains(b) || builder_.is(b, ScalarOp::sqrt))) {
    return builder_.scalar(ScalarOp::mul, a,
                           builder_.scalar(ScalarOp::div, builder_.f32_constant(1), b));
  }
  return builder_.scalar(ScalarOp::div, a, b);
}

ExprId ElementEmitter::apply(NodeId id, const std::vector<ExprId>& operands, ExprId predicate) {
  const Node& node = graph_[id];
  ExprId result = compare_positions(node.op, operands);
  if (node.op == ScalarOp::cast) {
    result = builder_.cast(operands[0], node.dtype);
  } else if (node.op == ScalarOp::bitcast) {
    result = builder_.bitcast(operands[0]);
  } else if (node.op == ScalarOp::div) {
    result = divide(operands[0], operands[1]);
  } else if (node.op == ScalarOp::shift_left || node.op == ScalarOp::shift_right) {
    result = shift(node.op, operands[0], operands[1]);
  } else if (node.op == ScalarOp::pow) {
    result = reduced_power(builder_, operands[0], operands[1]);
  }
  if (result == kNoExpr) {
    std::vector<ExprId> x = operands;
    x.resize(3, kNoExpr);
    result = builder_.scalar(node.op, x[0], x[1], x[2]);
  }
  if (ir::is_narrow_integer(node.dtype) && may_leave_range(node)) {
    result = builder_.wrap(result, node.dtype);
  }
  if (auto affine = affine_result(node, operands)) affine_.emplace(result, std::move(*affine));
  finish(id, result, operands, predicate);
  return result;
}

void ElementEmitter::check(NodeId guard, ExprId value, ExprId predicate) {
  const Node& node = graph_[guard];
  const bool tests_bool = node.guard.reason == GuardReason::index;
  DType storage = tests_bool ? f32 : node.dtype;
  // The values exp(x - max) / sum of a row are all finite exactly when the sum is, so one test of
  // the sum replaces a test of each element.
  ExprId weight = builder_[value].form == Form::round ? builder_[value].value() : value;
  if (builder_.is(weight, ScalarOp::mul) && builder_.is(builder_[weight].args[1], ScalarOp::div)) {
    const auto [one, sum, unused] = builder_[builder_[weight].args[1]].args;
    weight = builder_[weight].args[0];
    const auto summed = softmax_sums_.find(sum);
    if (summed != softmax_sums_.end() && summed->second == weight && builder_.is_constant(one, 1)) {
      value = sum;
      storage = f32;
    }
  }
  // Likewise, a row's max is NaN exactly when one of its elements is.
  if (const auto top = maxima_.find(value);
      top != maxima_.end() && predicate == kNoExpr && node.guard.reason == GuardReason::lost_nan) {
    value = top->second;
  }
  if (predicate != kNoExpr && builder_.is_constant(predicate, 0)) return;
  const ExprId instr =
      builder_.guard(guard, value, storage, tests_bool ? 0 : node.guard.checks, predicate);
  if (std::ranges::count(guards_, instr) == 0) guards_.push_back(instr);
}

/// Emits the condition under which a -Inf in a map's result came from a mask in an operand.
ExprId ElementEmitter::inherits_mask(const Node& guard, const std::vector<ExprId>& operands) {
  const auto may_inherit = [&](std::size_t i) { return (guard.guard.inherits >> i & 1U) != 0; };
  if (operands.size() == 3) {
    return builder_.scalar(ScalarOp::where, operands[0], builder_.bool_constant(may_inherit(1)),
                           builder_.bool_constant(may_inherit(2)));
  }
  ExprId inherits = builder_.bool_constant(false);
  const ExprId minus_inf = builder_.f32_constant(-std::numeric_limits<double>::infinity());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!may_inherit(i)) continue;
    inherits = builder_.scalar(ScalarOp::logical_or, inherits,
                               builder_.scalar(ScalarOp::eq, operands[i], minus_inf));
  }
  return inherits;
}

void ElementEmitter::check_lost_nans(NodeId id, const std::vector<ExprId>& operands,
                                     ExprId predicate) {
  const std::vector<NodeId>& nodes = graph_[id].operands;
  for (const NodeId guard : context_.guards_at[id]) {
    if (graph_[guard].guard.reason != GuardReason::lost_nan) continue;
    check(guard, operands[std::ranges::find(nodes, graph_[guard].operands[0]) - nodes.begin()],
          predicate);
  }
}

void ElementEmitter::finish(NodeId id, ExprId value, const std::vector<ExprId>& operands,
                            ExprId predicate) {
  const Node& node = graph_[id];
  if (!ir::is_view(node.kind)) {
    computed_.insert(id);
    builder_.label(value, graph_.source_of(id).name);
  }
  if (!operands.empty()) check_lost_nans(id, operands, predicate);
  for (const NodeId at : context_.guards_at[id]) {
    const Node& guard = graph_[at];
    switch (guard.guard.reason) {
      case GuardReason::user: check(at, value, predicate); break;
      case GuardReason::made_inf: {
        const ExprId is_new =
            builder_.scalar(ScalarOp::logical_not, inherits_mask(guard, operands));
        check(at, value, builder_.conjoin(predicate, is_new));
        break;
      }
      // These are checked by `check_lost_nans`, by `check_index`, and where an output is stored.
      case GuardReason::lost_nan:
      case GuardReason::index:
      case GuardReason::output: break;
    }
  }
}

}  // namespace andon::codegen
