// The methods of the public Graph and Value, which build a graph through the ops' own machinery.
#include <algorithm>
#include <cstring>

#include "ir/ops/registry.hpp"

namespace andon {
namespace {

using ir::GraphAccess;
using ir::NodeKind;

Value declare(const std::shared_ptr<ir::Graph>& graph, ir::Node node, std::source_location at) {
  const bool is_input = node.kind == NodeKind::input;
  const ir::Op op(is_input ? "input" : "weight", graph, at);
  const std::string name = node.name;
  if (graph->building.names.contains(name)) op.fail("'", name, "' is declared twice");
  Value value = op.add(std::move(node));
  graph->sources.back().name = name;
  graph->building.names.insert(name);
  (is_input ? graph->inputs : graph->weights).push_back(GraphAccess::node(value));
  return value;
}

std::vector<Port> ports(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes) {
  std::vector<Port> ports;
  ports.reserve(nodes.size());
  for (const ir::NodeId id : nodes) {
    ports.push_back({graph[id].name, graph[id].dtype, graph[id].shape});
  }
  return ports;
}

Shape shape_of(const Tensor& tensor, std::string_view what) {
  if (!tensor.defined()) fail(ErrorKind::input, what, ": the Tensor is empty");
  return {tensor.shape().begin(), tensor.shape().end()};
}

}  // namespace

DType Value::dtype() const { return ir::node_of(*this).dtype; }
Shape Value::shape() const { return ir::node_of(*this).shape; }
int Value::rank() const { return ir::node_of(*this).rank(); }

Size Value::size(int axis) const {
  const ir::Node& node = ir::node_of(*this);
  if (axis < -node.rank() || axis >= node.rank()) {
    fail(ErrorKind::input, "axis ", axis, " is out of range for ", node.dtype, node.shape);
  }
  return node.shape[axis < 0 ? axis + node.rank() : axis];
}

Value Value::named(std::string name) const {
  const ir::Node& node = ir::node_of(*this);
  if (node.name.empty()) graph_->sources[node.source].name = std::move(name);
  return *this;
}

Graph::Graph() : graph_(std::make_shared<ir::Graph>()) {}

Value Graph::input(std::string name, DType dtype, Shape shape, Location at) {
  return declare(
      graph_,
      {.kind = NodeKind::input, .dtype = dtype, .shape = std::move(shape), .name = std::move(name)},
      at);
}

Value Graph::weight(std::string name, DType dtype, Shape shape, Location at) {
  return declare(graph_,
                 {.kind = NodeKind::weight,
                  .dtype = dtype,
                  .shape = std::move(shape),
                  .name = std::move(name)},
                 at);
}

Value Graph::weight(std::string name, const Tensor& value, Location at) {
  Value declared = weight(name, value.dtype(), shape_of(value, "weight"), at);
  graph_->weight_values[std::move(name)] = value;
  return declared;
}

Value Graph::constant(const Tensor& value, Location at) {
  const ir::Op op("constant", graph_, at);
  Shape shape = shape_of(value, "constant");
  const Tensor dense = value.astype(value.dtype()).to("cpu").contiguous();
  const auto* first = static_cast<const std::byte*>(dense.data());
  return op.add({.kind = NodeKind::constant,
                 .dtype = value.dtype(),
                 .shape = std::move(shape),
                 .data = std::make_shared<std::vector<std::byte>>(
                     first, first + dense.size() * size_of(dense.dtype()))});
}

Value Graph::scalar(const Operand& number, DType dtype) {
  const ir::Op op("constant", graph_, number.where);
  if (std::holds_alternative<Value>(number.what)) op.fail("it takes a number or a size");
  return op.tensor(number, dtype);
}

Value Graph::arange(const Size& size, DType dtype, Location at) {
  const ir::Op op("arange", graph_, at);
  return op.add({.kind = NodeKind::iota, .dtype = dtype, .shape = {size}});
}
const ir::Registration kArange(
    [](const ir::Call& call) {
      return call.graph.arange(call.get<Size>("size"), call.get<DType>("dtype"));
    },
    "arange(size: Dimension, dtype: DType = i64)",
    "0, 1, ..., size - 1. In C++ and Python it is a method of Graph.");

void Graph::output(std::string name, const Value& value, Guarding guarding) {
  if (name.empty()) fail(ErrorKind::input, "output: the name is empty");
  if (GraphAccess::graph(value) != graph_) {
    fail(ErrorKind::input, "output '", name, "' is not a value of this graph");
  }
  if (!graph_->building.output_names.insert(name).second) {
    fail(ErrorKind::input, "output '", name, "' is declared twice");
  }
  graph_->outputs.push_back({std::move(name), GraphAccess::node(value), guarding == guarded});
}

void Graph::update(const Value& input, const Value& value, Guarding guarding) {
  const ir::Op op("update", {input, value});
  const auto port = std::ranges::find(graph_->inputs, GraphAccess::node(input));
  if (GraphAccess::graph(input) != graph_ || port == graph_->inputs.end()) {
    op.fail("only an input of this graph can be updated, and ", op.show(input, "this"),
            " and no input");
  }
  const auto number = static_cast<int>(port - graph_->inputs.begin());
  if (std::ranges::count(graph_->updates, number, &ir::Update::input) > 0) {
    op.fail("'", ir::node_of(input).name, "' is updated twice");
  }
  const std::string what =
      "the new value is of another type or shape: " + op.show_pair(input, value);
  if (value.dtype() != input.dtype() || value.rank() != input.rank()) op.fail(what);
  for (int axis = 0; axis < input.rank(); ++axis)
    op.require_equal(value.size(axis), input.size(axis), what);
  const Value same = value.shape() == input.shape() ? value : op.reshaped(value, input.shape());
  graph_->updates.push_back({number, GraphAccess::node(same), guarding == guarded});
}

void Graph::set_source(Source source) { graph_->building.preset = std::move(source); }

std::vector<Port> Graph::inputs() const { return ports(*graph_, graph_->inputs); }
std::vector<Port> Graph::weights() const { return ports(*graph_, graph_->weights); }

std::vector<Port> Graph::outputs() const {
  std::vector<Port> ports;
  for (const ir::Output& output : graph_->outputs) {
    const ir::Node& node = (*graph_)[output.node];
    ports.push_back({output.name, node.dtype, node.shape});
  }
  return ports;
}

std::vector<Port> Graph::updates() const {
  std::vector<ir::NodeId> inputs;
  inputs.reserve(graph_->updates.size());
  for (const ir::Update& update : graph_->updates) inputs.push_back(graph_->inputs[update.input]);
  return ports(*graph_, inputs);
}

TensorMap Graph::weight_values() const { return graph_->weight_values; }

}  // namespace andon
