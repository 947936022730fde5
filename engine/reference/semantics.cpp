#include "engine/reference/semantics.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "engine/reference/indexing.hpp"
#include "engine/reference/numerics.hpp"
#include "runtime/strided.hpp"
#include "support/strings.hpp"

namespace andon::engine::reference {
namespace {

using ir::NodeKind;
using ir::Reduction;

ir::Number identity(Reduction reduction, DType dtype) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  switch (reduction) {
    case Reduction::sum: return {};
    case Reduction::max:
      return dtype == boolean ? ir::Number{} : ir::convert({.real = -kInf}, f32, dtype);
    case Reduction::min: return ir::convert({.real = kInf}, f32, dtype);
  }
  unhandled_enumerator();
}

std::string port_text(const ir::Node& port) {
  return cat(port.kind == NodeKind::input ? "input '" : "weight '", port.name, "'");
}

/// Lists the inputs that `id` is computed from, as in "input 'ids', input 'offset'".
std::string inputs_behind(const ir::Graph& graph, ir::NodeId id) {
  std::vector<bool> needed(graph.nodes.size());
  needed[id] = true;
  for (; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const ir::NodeId operand : graph[id].operands) needed[operand] = true;
  }
  std::string text;
  for (const ir::NodeId input : graph.inputs) {
    if (needed[input]) text += cat(text.empty() ? "" : ", ", port_text(graph[input]));
  }
  return text;
}

}  // namespace

ir::Number from_integer(std::int64_t count, DType dtype) {
  return ir::convert({.integer = count}, i64, is_float(dtype) ? f32 : dtype);
}

MapEvaluator::MapEvaluator(const ir::Graph& graph, const ir::Node& map)
    : op_(map.op),
      operand_(graph[map.operands.back()].dtype),
      result_(map.dtype),
      rounds_operands_(is_float(operand_) && numerics(op_).discontinuous) {}

ir::Number MapEvaluator::operator()(std::span<const ir::Number> operands) const {
  if (!rounds_operands_) return ir::evaluate(op_, operand_, result_, operands);
  // A discontinuous op must see the f32 operands that a device would see.
  std::array<ir::Number, 2> rounded{};
  std::ranges::transform(operands, rounded.begin(), [](ir::Number operand) {
    return ir::Number{.real = static_cast<float>(operand.real)};
  });
  return ir::evaluate(op_, operand_, result_, std::span(rounded).first(operands.size()));
}

Accumulator::Accumulator(Reduction reduction, DType dtype)
    : reduction_(reduction), dtype_(dtype), state_(identity(reduction, dtype)) {}

void Accumulator::add(ir::Number term) {
  switch (reduction_) {
    case Reduction::sum:
      state_.real += term.real;
      state_.integer = static_cast<std::int64_t>(static_cast<std::uint64_t>(state_.integer) +
                                                 static_cast<std::uint64_t>(term.integer));
      break;
    case Reduction::max:
      if (term.real > state_.real || std::isnan(term.real)) state_.real = term.real;
      state_.integer = std::max(state_.integer, term.integer);
      break;
    case Reduction::min:
      if (term.real < state_.real || std::isnan(term.real)) state_.real = term.real;
      state_.integer = std::min(state_.integer, term.integer);
      break;
  }
}

ir::Number Accumulator::result() const {
  return is_float(dtype_) ? ir::Number{.real = state_.real} : ir::convert(state_, i64, dtype_);
}

bool sorts_before(const ir::Node& argsort, DType dtype, ir::Number a, ir::Number b) {
  if (argsort.descending) std::swap(a, b);
  if (!is_float(dtype)) return a.integer < b.integer;
  // A device sorts the values as they would be stored.
  return !std::isnan(a.real) &&
         (std::isnan(b.real) || ir::round_to(dtype, a.real) < ir::round_to(dtype, b.real));
}

std::optional<std::int64_t> resolve_index(const ir::Node& gather, std::int64_t index,
                                          std::int64_t extent) {
  if (index < 0 && gather.wraps) index += extent;
  if (index < 0 || index >= extent) return std::nullopt;
  return index;
}

void raise_index_error(const ir::Graph& graph, const SizeValues& sizes, ir::NodeId gather,
                       std::int64_t position, std::int64_t index) {
  const ir::Node& node = graph[gather];
  const std::int64_t extent = graph[node.operands[0]].shape[node.axes[0]].evaluate(sizes);

  // The user's indices were broadcast to the result's shape. Undo the views, to report the position
  // in the tensor that the user passed.
  ir::NodeId id = node.operands[1];
  for (; ir::is_view(graph[id].kind); id = graph[id].operands[0]) {
    const ir::Node& view = graph[id];
    if (view.kind == NodeKind::reshape) continue;
    const StridedLayout dense{
        runtime::row_major_strides(ir::concrete(graph[view.operands[0]].shape, sizes))};
    const StridedLayout viewed = through_view(graph, view, dense, sizes);
    position =
        viewed.offset + dot(unflatten(position, ir::concrete(view.shape, sizes)), viewed.strides);
  }
  std::string origin;
  if (graph[id].kind == NodeKind::input || graph[id].kind == NodeKind::weight) {
    origin = cat("; it is in ", port_text(graph[id]), " at ",
                 unflatten(position, ir::concrete(graph[id].shape, sizes)));
  } else if (const std::string inputs = inputs_behind(graph, id); !inputs.empty()) {
    origin = cat("; it is computed from ", inputs);
  }
  fail(ErrorKind::index, ir::describe(graph.source_of(gather)), ": index ", index,
       " is out of range for an axis of size ", extent, origin);
}

}  // namespace andon::engine::reference
