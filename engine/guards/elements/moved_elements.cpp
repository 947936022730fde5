#include "engine/guards/elements/moved_elements.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace andon::engine::guards {
namespace {

constexpr double kAnyPosition = std::numeric_limits<double>::infinity();

std::vector<BoundedValue> line_values(ElementInterpreter& interpreter, const ElementRange& line) {
  std::vector<BoundedValue> all;
  for (const ElementRange& piece : in_pieces(line)) {
    const ElementInterpreter::Values values = interpreter.values(piece);
    all.insert(all.end(), values->begin(), values->end());
  }
  return all;
}

/// Gives an infinite error to each position whose key may pass one that comes before it. `keys` are
/// in the order of `positions`, and rise if `sign` is 1, or fall if it is -1.
void mark_overlaps(const std::vector<BoundedValue>& keys, DType dtype, double sign,
                   std::vector<BoundedValue>& positions) {
  // How far the keys so far may reach. Equal keys that are both exact keep their order, so the
  // reach of the inexact ones is kept apart.
  double reach = std::numeric_limits<double>::quiet_NaN();
  double inexact_reach = reach;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const double key = sign * ir::as_real(keys[i].number, dtype);
    const bool is_exact = keys[i].error == 0;
    const double error = is_exact ? 0 : keys[i].error + rounding_error(dtype, key);
    if (key - error <= (is_exact ? inexact_reach : reach)) positions[i].error = kAnyPosition;
    reach = std::fmax(reach, key + error);
    if (!is_exact) inexact_reach = std::fmax(inexact_reach, key + error);
  }
}

}  // namespace

ScatteredParts scattered_parts(ElementInterpreter& interpreter, Element element) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  const ir::Node& node = sized_graph.graph()[element.node];
  const std::int64_t target = sized_graph.along_axis(element);
  const std::int64_t extent = sized_graph.shape(element.node)[node.axes[0]];
  ScatteredParts found{{ElementRange::of({node.operands[0], element.position})}};
  for (const ElementRange& piece : in_pieces(sized_graph.line(element, node.operands[1]))) {
    const ElementInterpreter::Values indices = interpreter.values(piece);
    for (std::int64_t i = 0; i < piece.count; ++i) {
      const BoundedValue& index = (*indices)[i];
      found.uncertain |= index.error > 0;
      if (reference::resolve_index(node, index.number.integer, extent) != target) continue;
      if (!node.adds) found.parts.clear();
      found.parts.push_back(ElementRange::of({node.operands[2], piece[i].position}));
    }
  }
  return found;
}

BoundedValue scattered_value(ElementInterpreter& interpreter, Element element, double epsilon) {
  const auto [parts, uncertain] = scattered_parts(interpreter, element);
  BoundedValue result = interpreter.value(parts.front()[0]);
  if (parts.size() > 1) {
    const DType dtype = interpreter.sized_graph().graph()[element.node].dtype;
    // The values are added one by one, and not in blocks, so the error grows with their number.
    const double serial = static_cast<double>(parts.size()) * std::numeric_limits<float>::epsilon();
    BoundedAccumulator sum(ir::Reduction::sum, dtype, epsilon + serial);
    for (const ElementRange& part : parts) sum.add(interpreter.value(part[0]));
    result = sum.result();
  }
  if (uncertain) result.error = kAnyPosition;
  return result;
}

std::vector<BoundedValue> sorted_line(ElementInterpreter& interpreter, Element element) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  const ir::Node& node = sized_graph.graph()[element.node];
  const DType dtype = sized_graph.graph()[node.operands[0]].dtype;
  const std::vector<BoundedValue> line =
      line_values(interpreter, sized_graph.line(element, node.operands[0]));
  std::vector<std::int64_t> order(line.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
    return reference::sorts_before(node, dtype, line[a].number, line[b].number);
  });

  const bool is_unknown =
      std::ranges::any_of(line, [](const BoundedValue& key) { return std::isinf(key.error); });
  std::vector<BoundedValue> positions;
  std::vector<BoundedValue> keys;
  for (const std::int64_t position : order) {
    positions.push_back({{.integer = position}, is_unknown ? kAnyPosition : 0});
    keys.push_back(line[position]);
  }
  // The second pass runs backwards, and leaves the order as it was.
  for (const bool falls : {node.descending, !node.descending}) {
    mark_overlaps(keys, dtype, falls ? -1 : 1, positions);
    std::ranges::reverse(keys);
    std::ranges::reverse(positions);
  }
  return positions;
}

}  // namespace andon::engine::guards
