#include "runtime/reference/semantics.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <vector>

#include "ir/strings.hpp"
#include "runtime/reference/indexing.hpp"
#include "runtime/strided.hpp"

namespace andon::runtime::reference {
namespace {

using ir::NodeKind;
using ir::Reduction;

/// Whether the last bit of an operand can change the result by a whole step. 0.7f * 10 is 7 in f32
/// and 6.9999999 in double, so these ops must see what a device would.
bool is_discontinuous(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  constexpr std::array kOps{eq,   ne,    lt,    le,        gt,  ge,  floor,
                            ceil, trunc, round, floor_div, mod, cast};
  return std::ranges::find(kOps, op) != kOps.end();
}

ir::Number identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::sum) return {};
  const bool lowest = reduction == Reduction::max;
  if (dtype == boolean) return {.integer = lowest ? 0 : 1};
  constexpr double kInf = std::numeric_limits<double>::infinity();
  return ir::convert({.real = lowest ? -kInf : kInf}, f32, dtype);
}

std::string port_text(const ir::Node& port) {
  return ir::cat(port.kind == NodeKind::input ? "input '" : "weight '", port.name, "'");
}

/// "input 'ids', input 'offset'": all the inputs that `id` is computed from.
std::string inputs_behind(const ir::Graph& graph, ir::NodeId id) {
  std::vector<bool> needed(graph.nodes.size());
  needed[id] = true;
  for (; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const ir::NodeId operand : graph[id].operands) needed[operand] = true;
  }
  std::string text;
  for (const ir::NodeId input : graph.inputs) {
    if (needed[input]) text += ir::cat(text.empty() ? "" : ", ", port_text(graph[input]));
  }
  return text;
}

}  // namespace

ir::Number counted(std::int64_t count, DType dtype) {
  return ir::convert({.integer = count}, i64, is_float(dtype) ? f32 : dtype);
}

Mapper::Mapper(const ir::Graph& graph, const ir::Node& map)
    : op_(map.op),
      operand_(graph[map.operands.back()].dtype),
      result_(map.dtype),
      rounds_operands_(is_float(operand_) && is_discontinuous(op_)) {}

ir::Number Mapper::operator()(std::span<const ir::Number> operands) const {
  if (!rounds_operands_) return ir::evaluate(op_, operand_, result_, operands);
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

std::optional<std::int64_t> selected(const ir::Node& gather, std::int64_t index,
                                     std::int64_t extent) {
  if (index < 0 && gather.wraps) index += extent;
  if (index < 0 || index >= extent) return std::nullopt;
  return index;
}

void raise_index_error(const ir::Graph& graph, const SizeValues& sizes, ir::NodeId gather,
                       std::int64_t position, std::int64_t index) {
  const ir::Node& node = graph[gather];
  const std::int64_t extent = graph[node.operands[0]].shape[node.axes[0]].evaluate(sizes);

  // The user's indices were broadcast to the result's shape, so look behind the views.
  ir::NodeId id = node.operands[1];
  for (; ir::is_view(graph[id].kind); id = graph[id].operands[0]) {
    const ir::Node& view = graph[id];
    if (view.kind == NodeKind::reshape) continue;
    const Placement dense{row_major_strides(ir::concrete(graph[view.operands[0]].shape, sizes))};
    const Placement viewed = through_view(graph, view, dense, sizes);
    position =
        viewed.offset + dot(unflatten(position, ir::concrete(view.shape, sizes)), viewed.strides);
  }
  std::string origin;
  if (graph[id].kind == NodeKind::input || graph[id].kind == NodeKind::weight) {
    origin = ir::cat("; it is in ", port_text(graph[id]), " at ",
                     unflatten(position, ir::concrete(graph[id].shape, sizes)));
  } else if (const std::string inputs = inputs_behind(graph, id); !inputs.empty()) {
    origin = ir::cat("; it is computed from ", inputs);
  }
  ir::fail(ErrorKind::index, ir::describe(graph.source_of(gather)), ": index ", index,
           " is out of range for an axis of size ", extent, origin);
}

}  // namespace andon::runtime::reference
