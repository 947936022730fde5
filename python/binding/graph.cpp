// Sizes, values and graphs. Operators and source lines are added in python/andon/graph.py.
#include <cstdint>
#include <optional>

#include "andon/op_table.hpp"
#include "andon/ops.hpp"
#include "binding.hpp"

namespace andon::python {
namespace {

using namespace nb::literals;

/// Converts a Size, or an integer of any library. Anything else gives nothing.
std::optional<Size> try_size(nb::handle object) {
  if (nb::isinstance<Size>(object)) return nb::cast<const Size&>(object);
  if (PyIndex_Check(object.ptr()) == 0) return {};
  const nb::object integer = nb::steal(PyNumber_Index(object.ptr()));
  if (!integer.is_valid()) {
    PyErr_Clear();  // An array has __index__, but it fails unless there is one element.
    return {};
  }
  std::int64_t value = 0;
  if (!nb::try_cast(integer, value)) {
    throw Error(ErrorKind::input, std::string(nb::str(integer).c_str()) + " doesn't fit 64 bits");
  }
  return value;
}

Size to_size(nb::handle object, const Role& role) {
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (auto size = try_size(object)) return *size;
  fail_type(role.text() + ": a size is an int, a str or a Size, not " + class_of(object));
}

Shape to_shape(nb::handle object, const Role& role) {
  if (nb::isinstance<nb::str>(object) || PySequence_Check(object.ptr()) == 0) {
    fail_type(role.text() + ": a shape is a sequence of sizes, not " + class_of(object));
  }
  Shape shape;
  for (const nb::handle size : object) shape.push_back(to_size(size, role));
  return shape;
}

Operand to_operand(nb::handle object, const std::string& op) {
  // Python sets each op's source. The default location would record a line of this file.
  const Operand::Location nowhere;
  if (nb::isinstance<Value>(object)) return {nb::cast<const Value&>(object), nowhere};
  if (auto size = try_size(object)) return {*size, nowhere};
  if (double number = 0; nb::try_cast(object, number)) return {number, nowhere};
  fail_type(op + ": an operand is a Value, a Size or a number, not " + class_of(object));
}

Attribute to_attribute(nb::handle object, const Role& role) {
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (DType dtype{}; nb::try_cast(object, dtype, false)) return dtype;
  if (nb::isinstance<nb::str>(object)) {
    if (role.name == "equation") return Text{nb::cast<std::string>(object)};
    return to_size(object, role);
  }
  if (auto size = try_size(object)) return *size;
  if (PySequence_Check(object.ptr()) != 0) return to_shape(object, role);
  if (double number = 0; nb::try_cast(object, number)) return number;
  fail_type(role.text() + " can't be a " + class_of(object));
}

Value apply_op(Graph& graph, const std::string& op, const nb::sequence& operands,
               const nb::dict& attributes) {
  std::vector<Operand> converted;
  for (const nb::handle operand : operands) converted.push_back(to_operand(operand, op));
  const std::string kind = op + ": attribute";
  Attributes named;
  for (const auto& [key, value] : attributes) {
    const auto name = nb::cast<std::string>(key);
    named.emplace(name, to_attribute(value, {kind, name}));
  }
  return apply(graph, op, converted, named);
}

using SizeOperator = Size (*)(const Size&, const Size&);

void bind_operator(nb::class_<Size>& sizes, const std::string& name, SizeOperator apply,
                   bool reflected = false) {
  sizes.def(name.c_str(), [apply, reflected](const Size& self, nb::handle object) {
    const std::optional<Size> other = try_size(object);
    if (!other) return nb::borrow(nb::handle(Py_NotImplemented));
    return from_size(reflected ? apply(*other, self) : apply(self, *other));
  });
}

void bind_size(nb::module_& module) {
  nb::class_<Size> sizes(module, "Size");
  sizes
      .def(
          "__init__",
          [](Size* self, nb::handle expression) { new (self) Size(to_size(expression, {"Size"})); },
          "expression"_a)
      .def_static("named", &Size::named, "name"_a)
      .def_prop_ro("names", [](const Size& self) { return nb::list(to_tuple(self.names())); })
      .def("evaluate",
           [](const Size& self, const nb::dict& values) {
             SizeValues bound;
             for (const auto& [name, value] : values) {
               bound.emplace(nb::cast<std::string>(name), to_size(value, {"values"}).value());
             }
             return self.evaluate(bound);
           })
      .def("min", [](const Size& self,
                     nb::handle other) { return from_size(min(self, to_size(other, {"min"}))); })
      .def("max", [](const Size& self,
                     nb::handle other) { return from_size(max(self, to_size(other, {"max"}))); })
      .def("__neg__", [](const Size& self) { return from_size(-self); })
      .def(
          "__eq__",
          [](const Size& self, nb::handle object) {
            const std::optional<Size> other = try_size(object);
            return other ? nb::cast(self == *other) : nb::borrow(nb::handle(Py_NotImplemented));
          },
          "other"_a.none())
      .def("__hash__",
           [](const Size& self) {
             return nb::hash(self.is_constant() ? from_size(self) : nb::cast(self.to_string()));
           })
      .def("__str__", &Size::to_string)
      .def("__repr__",
           [](const Size& self) { return nb::str("Size({!r})").format(self.to_string()); });

  const std::pair<std::string, SizeOperator> operators[] = {
      {"add", [](const Size& a, const Size& b) { return a + b; }},
      {"sub", [](const Size& a, const Size& b) { return a - b; }},
      {"mul", [](const Size& a, const Size& b) { return a * b; }},
      {"floordiv", [](const Size& a, const Size& b) { return floor_div(a, b); }},
      {"mod", [](const Size& a, const Size& b) { return a - b * floor_div(a, b); }}};
  for (const auto& [name, apply] : operators) {
    bind_operator(sizes, "__" + name + "__", apply);
    bind_operator(sizes, "__r" + name + "__", apply, true);
  }
}

}  // namespace

nb::object from_size(const Size& size) {
  return size.is_constant() ? nb::cast(size.value()) : nb::cast(size, nb::rv_policy::copy);
}

nb::class_<Graph> bind_graph(nb::module_& module) {
  bind_size(module);
  module.def("op_table", [] {
    nb::dict table;
    for (const OpInfo& op : op_table()) {
      table[nb::cast(std::string(op.name))] =
          to_list(op.attributes, [](std::string_view name) { return std::string(name); });
    }
    return table;
  });
  module.def("op_declarations", [] {
    return to_list(op_table(), [](const OpInfo& op) {
      return nb::make_tuple(std::string(op.signature), std::string(op.doc));
    });
  });

  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape",
                   [](const Value& self) { return nb::tuple(to_list(self.shape(), from_size)); })
      .def("named", &Value::named);

  return nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("input",
           [](Graph& self, const std::string& name, DType dtype, nb::handle shape) {
             return self.input(name, dtype, to_shape(shape, {"input", name}), {});
           })
      .def("weight",
           [](Graph& self, const std::string& name, DType dtype, nb::handle shape) {
             return self.weight(name, dtype, to_shape(shape, {"weight", name}), {});
           })
      .def("bound_weight",
           [](Graph& self, const std::string& name, nb::handle value) {
             return self.weight(name, import_tensor(value, {"weight", name}).tensor,
                                Graph::Location{});
           })
      .def("constant",
           [](Graph& self, nb::handle value) {
             return self.constant(import_tensor(value, {"constant"}).tensor, {});
           })
      .def("scalar", [](Graph& self, nb::handle number,
                        DType dtype) { return self.scalar(to_operand(number, "scalar"), dtype); })
      .def("apply", apply_op)
      .def("split",
           [](Graph& /*self*/, nb::handle x, nb::handle parts, int axis) {
             const Operand whole = to_operand(x, "split");
             int sections = 0;
             return to_list(nb::try_cast(parts, sections)
                                ? split(whole, sections, axis)
                                : split_at(whole, to_shape(parts, {"split"}), axis),
                            [](const Value& part) { return part; });
           })
      .def("output",
           [](Graph& self, const std::string& name, const Value& value, bool is_guarded) {
             self.output(name, value, is_guarded ? guarded : unguarded);
           })
      .def("update",
           [](Graph& self, const Value& input, const Value& value, bool is_guarded) {
             self.update(input, value, is_guarded ? guarded : unguarded);
           })
      .def("set_source",
           [](Graph& self, const std::string& op, const std::string& name, const std::string& file,
              int line) { self.set_source({op, name, file, line}); })
      .def("inputs", [](const Graph& self) { return from_ports(self.inputs()); })
      .def("weights", [](const Graph& self) { return from_ports(self.weights()); })
      .def("outputs", [](const Graph& self) { return from_ports(self.outputs()); })
      .def("updates", [](const Graph& self) { return from_ports(self.updates()); })
      .def("weight_values",
           [](const Graph& self) { return export_tensors(self.weight_values(), true); })
      .def("to_text", &Graph::to_text)
      .def("save", &Graph::save)
      .def_static("parse",
                  [](const std::string& text, const std::string& file) {
                    return without_gil([&] { return Graph::parse(text, file); });
                  })
      .def_static("load", [](const std::string& path) {
        return without_gil([&] { return Graph::load(path); });
      });
}

}  // namespace andon::python
