#include "ir/ops/builder.hpp"

#include <algorithm>
#include <cmath>
#include <exception>

#include "ir/graph/check_node.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::ir {
namespace {

std::shared_ptr<Graph> graph_of(std::string_view op, std::span<const Operand> operands) {
  std::shared_ptr<Graph> graph;
  const auto refuse = [&](std::string_view message) {
    if (operands.empty()) fail(ErrorKind::input, op, ": ", message);
    const auto& at = operands.front().where;
    fail(ErrorKind::input, at.file_name(), ':', at.line(), ": ", op, ": ", message);
  };
  for (const Operand& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.what);
    if (value == nullptr) continue;
    if (!value->defined()) refuse("an operand is an empty Value");
    if (graph && graph != GraphAccess::graph(*value))
      refuse("the operands are of different graphs");
    graph = GraphAccess::graph(*value);
  }
  if (!graph) refuse("no operand is a tensor; Graph::scalar makes one of a number");
  return graph;
}

/// Of two sizes that must be equal, the one that is easier to reason with.
Size simpler(const Size& a, const Size& b) {
  if (a.is_constant() != b.is_constant()) return a.is_constant() ? a : b;
  return b.to_string().size() < a.to_string().size() ? b : a;
}

}  // namespace

const Node& node_of(const Value& value) {
  if (!value.defined()) fail(ErrorKind::input, "the Value is empty");
  return (*GraphAccess::graph(value))[GraphAccess::node(value)];
}

Op::Op(std::string_view name, std::span<const Operand> operands)
    : Op(name, graph_of(name, operands),
         operands.empty() ? std::source_location() : operands.front().where) {}

Op::Op(std::string_view name, std::shared_ptr<Graph> graph, std::source_location where)
    : graph_(std::move(graph)),
      nodes_before_(graph_->nodes.size()),
      requirements_before_(graph_->requirements.size()),
      exceptions_before_(std::uncaught_exceptions()) {
  auto& building = graph_->building;
  if (building.depth == 0) {
    Source source = building.preset;
    if (source == Source{}) {
      source = {.file = where.file_name(), .line = static_cast<int>(where.line())};
    }
    if (source.op.empty()) source.op = name;
    building.source = static_cast<std::int32_t>(graph_->sources.size());
    graph_->sources.push_back(std::move(source));
  }
  ++building.depth;
}

Op::~Op() {
  if (--graph_->building.depth == 0 && std::uncaught_exceptions() > exceptions_before_) {
    graph_->nodes.resize(nodes_before_);
    graph_->requirements.resize(requirements_before_);
  }
}

void Op::refuse(std::string_view message) const {
  ir::refuse(*graph_, graph_->building.source, message);
}

std::string Op::show(const Value& value, std::string_view otherwise) const {
  const Node& node = node_of(value);
  std::string_view name = node.name;
  // A value made within this op or statement carries the result's name, which would mislead here.
  const std::string& given = graph_->source_of(GraphAccess::node(value)).name;
  if (name.empty() && given != graph_->sources[graph_->building.source].name) name = given;
  return cat(name.empty() ? otherwise : name, " is ", node.dtype, node.shape);
}

std::string Op::show_pair(const Value& a, const Value& b) const {
  return cat(show(a, "one operand"), " and ", show(b, "the other"));
}

Value Op::add(Node node, std::span<const Value> operands) const {
  for (const Value& operand : operands) node.operands.push_back(GraphAccess::node(operand));
  return GraphAccess::value(graph_, add_node(*graph_, std::move(node)));
}

void Op::require_equal(const Size& a, const Size& b, std::string what) const {
  require(*graph_, a, b, true, std::move(what));
}

void Op::require_le(const Size& a, const Size& b, std::string what) const {
  require(*graph_, a, b, false, std::move(what));
}

Value Op::scalar(const Operand& number, DType type) const {
  const auto* size = std::get_if<Size>(&number.what);
  if (size != nullptr && !size->is_constant()) {
    return add({.kind = NodeKind::size, .dtype = type, .sizes = {*size}});
  }
  const DType given = size != nullptr ? i64 : f32;
  const Number value = size != nullptr ? Number{.integer = size->value()}
                                       : Number{.real = std::get<double>(number.what)};
  const Number held = convert(value, given, type);
  const bool exact = size != nullptr ? held.integer == value.integer
                                     : as_real(held, type) == value.real && value.real < 0x1p63;
  if (!is_float(type) && !exact) {
    fail("the number ", size != nullptr ? cat(*size) : cat(value.real),
         " is not a value of the tensor's type, ", type, "; cast the tensor first");
  }
  auto data = std::make_shared<std::vector<std::byte>>(size_of(type));
  store_number(data->data(), type, held);
  return add({.kind = NodeKind::constant, .dtype = type, .data = std::move(data)});
}

Value Op::tensor(const Operand& operand, DType beside) const {
  const auto* value = std::get_if<Value>(&operand.what);
  return value != nullptr ? *value : scalar(operand, beside);
}

Value Op::float_tensor(const Operand& operand) const {
  Value x = tensor(operand);
  if (!is_float(x.dtype())) fail("it takes floats, and ", show(x), "; cast it first");
  return x;
}

DType Op::common_type(std::span<const Operand> operands) const {
  const Value* first = nullptr;
  for (const Operand& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.what);
    if (value == nullptr) continue;
    if (first == nullptr) first = value;
    if (value->dtype() != first->dtype()) {
      fail("types differ: ", show_pair(*first, *value), "; cast one of them");
    }
  }
  return first != nullptr ? first->dtype() : f32;
}

int Op::axis(int axis, const Value& of) const {
  const int rank = of.rank();
  if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range: ", show(of));
  return axis < 0 ? axis + rank : axis;
}

Shape Op::broadcast_shape(const Shape& a, const Shape& b, const std::string& what) const {
  Shape shape = a.size() >= b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Size& x = a[a.size() - back];
    const Size& y = b[b.size() - back];
    Size& size = shape[shape.size() - back];
    if (x == 1 || y == 1 || x == y) {
      size = x == 1 ? y : x;
    } else {
      require_equal(x, y, what);
      size = simpler(x, y);
    }
  }
  return shape;
}

Value Op::expand(const Value& x, const Shape& shape) const {
  Shape padded = x.shape();
  padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  Value result = reshaped(x, padded);
  Shape renamed = padded;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (padded[i] != 1) renamed[i] = shape[i];
  }
  if (renamed != padded) {
    // A slice of the whole tensor moves nothing, and only changes how its sizes are written.
    result = add({.kind = NodeKind::slice,
                  .dtype = x.dtype(),
                  .shape = renamed,
                  .sizes = Shape(shape.size(), 0),
                  .steps = Dims(shape.size(), 1)},
                 {result});
  }
  if (renamed == shape) return result;
  return add({.kind = NodeKind::broadcast, .dtype = x.dtype(), .shape = shape}, {result});
}

Value Op::reshaped(const Value& x, const Shape& shape) const {
  if (node_of(x).shape == shape) return x;
  return add({.kind = NodeKind::reshape, .dtype = x.dtype(), .shape = shape}, {x});
}

Value Op::reduce(Reduction reduction, const Value& x, std::vector<int> axes) const {
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  return add({.kind = NodeKind::reduce,
              .dtype = x.dtype(),
              .shape = std::move(shape),
              .reduction = reduction,
              .axes = std::move(axes)},
             {x});
}

}  // namespace andon::ir
