#include "engine/guards/probe.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "andon/ops.hpp"
#include "runtime/strided.hpp"
#include "support/fork_gate.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using ir::GraphAccess;
using ir::NodeId;
using ir::NodeKind;

constexpr std::size_t kMaxProbes = 16;
/// Interpreting a term takes about as long as probing this many rows' terms.
constexpr std::int64_t kMaxProbedRows = 512;
/// Terms are scaled by this before they are summed, so that no sum of finite terms overflows.
constexpr double kTotalsScale = 0x1p-48;

Shape as_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// The nodes that `roots` are computed from, back to those that are in memory, in order.
std::set<NodeId> cone_of(const ElementInterpreter& interpreter, std::vector<NodeId> roots) {
  std::set<NodeId> cone;
  while (!roots.empty()) {
    const NodeId id = roots.back();
    roots.pop_back();
    if (!cone.insert(id).second || interpreter.is_bound(id)) continue;
    const std::vector<NodeId>& operands = interpreter.sized_graph().graph()[id].operands;
    roots.insert(roots.end(), operands.begin(), operands.end());
  }
  return cone;
}

/// Copies a cone into `graph` at its concrete sizes, with an input for each node that is bound.
std::map<NodeId, Value> copy_cone(const ElementInterpreter& interpreter,
                                  const std::set<NodeId>& cone, Graph& graph) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  const std::shared_ptr<ir::Graph>& copies = GraphAccess::graph(graph);
  std::map<NodeId, Value> values;
  for (const NodeId id : cone) {
    ir::Node node = sized_graph.graph()[id];
    node.shape = as_shape(sized_graph.shape(id));
    if (interpreter.is_bound(id)) {
      // The reference device keeps every float as f32.
      const Tensor& bound = interpreter.bound(id);
      const Value input = node.packed ? graph.weight(cat('n', id), bound)
                                      : graph.input(cat('n', id), bound.dtype(), node.shape);
      values[id] = input.dtype() == node.dtype ? input : cast(input, node.dtype);
      continue;
    }
    node.byte_operand = ir::ByteOperand::none;
    node.sizes = as_shape(ir::concrete(node.sizes, sized_graph.sizes()));
    for (NodeId& operand : node.operands) operand = GraphAccess::node(values.at(operand));
    values[id] = GraphAccess::value(copies, ir::add_node(*copies, std::move(node)));
  }
  return values;
}

/// The f32 values that a probe reduces, and the axes that it reduces them over.
struct ProbedRows {
  Value terms;
  std::vector<int> axes;
};

ProbedRows all_elements(const Value& value) {
  std::vector<int> axes(value.rank());
  std::iota(axes.begin(), axes.end(), 0);
  // A kernel rounds a 16-bit value only where it is cast to its own type, as a guard's is.
  return {cast(cast(value, value.dtype()), f32), axes};
}

ProbedRows terms_of(const ir::Node& node, const std::map<NodeId, Value>& values) {
  const Value left = cast(values.at(node.operands[0]), f32);
  if (node.kind != NodeKind::contract) return {left, node.axes};
  const Value right = cast(values.at(node.operands[1]), f32);
  Shape rows = left.shape();
  Shape columns = right.shape();
  rows.push_back(1);
  columns.insert(columns.end() - 2, 1);
  return {reshape(left, rows) * reshape(right, columns), {node.rank() - 1}};
}

/// For each row, the number of the first term at which `found` holds, or else the row's length.
Value first_true(Graph& graph, const Value& found, const std::vector<int>& axes) {
  Shape row(found.rank(), 1);
  std::int64_t length = 1;
  for (const int axis : axes) {
    row[axis] = found.size(axis);
    length *= row[axis].value();
  }
  // Twice as many i32 fit in a vector.
  const DType dtype = length <= std::numeric_limits<std::int32_t>::max() ? i32 : i64;
  const Value numbers = reshape(graph.arange(length, dtype), row);
  return cast(min(where(found, numbers, length), axes), i64);
}

double element_of(const Tensor& tensor, std::int64_t position) {
  const auto* data = static_cast<const std::byte*>(tensor.data());
  const DType dtype = tensor.dtype();
  return ir::as_real(ir::load_number(data + position * size_of(dtype), dtype), dtype);
}

/// The number of an element's row among the probe's results. A scan's row has many elements.
std::int64_t row_number(const SizedGraph& sized_graph, Element element) {
  const ir::Node& node = sized_graph.graph()[element.node];
  if (node.kind != NodeKind::scan) return element.position;
  const Dims& shape = sized_graph.shape(element.node);
  const std::int64_t stride = runtime::row_major_strides(shape)[node.axes[0]];
  return element.position / (stride * shape[node.axes[0]]) * stride + element.position % stride;
}

}  // namespace

std::int64_t row_length(const SizedGraph& sized_graph, NodeId id) {
  const ir::Node& node = sized_graph.graph()[id];
  const Dims& extents = sized_graph.shape(node.operands[0]);
  if (node.kind == NodeKind::contract) return extents.back();
  std::int64_t length = 1;
  for (const int axis : node.axes) length *= extents[axis];
  return length;
}

bool has_long_rows(const SizedGraph& sized_graph, NodeId id) {
  const ir::Node& node = sized_graph.graph()[id];
  if (!ir::starts_kernel(node.kind) || node.kind == NodeKind::scatter || !is_float(node.dtype))
    return false;
  const std::int64_t length = row_length(sized_graph, id);
  if (length < kLongRow) return false;
  const std::int64_t rows = sized_graph.count(id) / (node.kind == NodeKind::scan ? length : 1);
  return rows > 0 && rows <= kMaxProbedRows;
}

Executable ProbeCache::find(const std::string& key, bool has_kernels,
                            const std::function<Graph()>& build) {
  {
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, key, [](const auto& x) { return x.first; });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return found->second;
    }
  }
  const Executable probe = compile(
      build(), has_kernels ? options_ : Options{.device = "reference", .guard = GuardMode::off});
  // Unloading takes other locks, so a probe that is dropped is destroyed after this one's release.
  decltype(recent_) dropped;
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(key, probe);
  if (recent_.size() > kMaxProbes) dropped.splice(dropped.end(), recent_, --recent_.end());
  return probe;
}

std::vector<Tensor> Probe::run(Subject subject, Question question, NodeId id, double addend) const {
  const SizedGraph& sized_graph = interpreter_.sized_graph();
  const ir::Node& node = sized_graph.graph()[id];
  const bool of_terms = subject == Subject::terms;
  const std::set<NodeId> cone = cone_of(interpreter_, of_terms ? node.operands : std::vector{id});
  std::string key =
      cat(of_terms ? "terms" : "elements", question == Question::totals ? "+" : "?", id);
  for (const auto& [name, size] : sized_graph.sizes()) key += cat(' ', name, '=', size);
  std::vector<Tensor> inputs;
  for (const NodeId each : cone) {
    if (!interpreter_.is_bound(each)) continue;
    if (!sized_graph.graph()[each].packed) inputs.push_back(interpreter_.bound(each));
    key += cat(' ', each);
  }
  inputs.push_back(Tensor::full(f32, {}, addend));

  const auto build = [&] {
    Graph graph;
    const std::map<NodeId, Value> values = copy_cone(interpreter_, cone, graph);
    const auto [terms, axes] = of_terms ? terms_of(node, values) : all_elements(values.at(id));
    const Value shifted = terms + graph.input("addend", f32, {});
    if (question == Question::first_nan) {
      graph.output("first", first_true(graph, isnan(shifted), axes));
      return graph;
    }
    const Value size = abs(shifted);
    graph.output("sum", sum(shifted * kTotalsScale, axes));
    graph.output("magnitude", sum(size * kTotalsScale, axes));
    graph.output("largest", first_true(graph, size >= max(size, axes, keepdims), axes));
    return graph;
  };
  try {
    const Executable probe = cache_.find(key, has_kernels_, build);
    std::vector<Tensor> outputs(probe.outputs().size());
    probe.run(inputs, outputs);
    return outputs;
  } catch (const Error& error) {
    // A probe may pass a limit, or gather at an index that the call never used. The interpreter can
    // still do its work.
    if (error.kind() != ErrorKind::limit && error.kind() != ErrorKind::index) throw;
    return {};
  }
}

// Adding the opposite infinity makes an infinity NaN, so one kernel serves all three checks.
std::optional<std::int64_t> Probe::first(Subject subject, Element element, ir::Check check) const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double opposite = check == ir::kPositiveInf ? -kInfinity : kInfinity;
  const std::vector<Tensor> outputs =
      run(subject, Question::first_nan, element.node, check == ir::kNan ? 0 : opposite);
  if (outputs.empty()) return std::nullopt;
  const SizedGraph& sized_graph = interpreter_.sized_graph();
  const bool of_terms = subject == Subject::terms;
  const auto number = static_cast<std::int64_t>(
      element_of(outputs[0], of_terms ? row_number(sized_graph, element) : 0));
  const std::int64_t length =
      of_terms ? row_length(sized_graph, element.node) : sized_graph.count(element.node);
  return number < length ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> Probe::first_element(NodeId id, std::uint8_t checks) const {
  std::optional<std::int64_t> earliest;
  for (const ir::Check check : {ir::kNan, ir::kPositiveInf, ir::kNegativeInf}) {
    if ((checks & check) == 0) continue;
    const auto position = first(Subject::elements, {id}, check);
    if (position && (!earliest || position < earliest)) earliest = position;
  }
  return earliest;
}

std::optional<std::int64_t> Probe::first_term(Element element, ir::Check check) const {
  return first(Subject::terms, element, check);
}

std::optional<Probe::Totals> Probe::totals(Element element) const {
  const std::vector<Tensor> outputs = run(Subject::terms, Question::totals, element.node, 0);
  if (outputs.empty()) return std::nullopt;
  const auto result = [&](std::size_t i) { return element_of(outputs[i], element.position); };
  const auto largest = static_cast<std::int64_t>(result(2));
  if (largest >= row_length(interpreter_.sized_graph(), element.node)) return std::nullopt;
  return Totals{result(0) / kTotalsScale, result(1) / kTotalsScale, largest};
}

}  // namespace andon::engine::guards
