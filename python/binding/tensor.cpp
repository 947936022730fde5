// andon.Tensor and andon.DType.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace andon::python {
namespace {

using namespace nb::literals;

/// Wraps a conversion that returns either the tensor itself or a copy. Only the former can be
/// read-only.
template <typename Convert>
PyTensor converted(const PyTensor& self, Convert convert) {
  Tensor result = without_gil(convert);
  if (!self.tensor.quantization().empty()) return {result, !result.quantization().empty()};
  const bool shared = self.read_only && result.on_host() && result.data() == self.tensor.data();
  return {std::move(result), shared};
}

void bind_tensor_class(nb::module_& module) {
  nb::class_<PyTensor> tensor(module, "Tensor");
  bind_views(tensor);
  bind_quantization(module, tensor);
  tensor
      .def(
          "__init__",
          [](PyTensor* self, nb::handle data) {
            new (self) PyTensor(import_tensor(data, {"data"}));
          },
          "data"_a.none())
      .def_static(
          "empty",
          [](DType dtype, const Dims& shape, const std::string& device) {
            return PyTensor{without_gil([&] { return Tensor::empty(dtype, shape, device); })};
          },
          "dtype"_a, "shape"_a, "device"_a = "cpu")
      .def_static(
          "full",
          [](DType dtype, const Dims& shape, double value) {
            return PyTensor{Tensor::full(dtype, shape, value)};
          },
          "dtype"_a, "shape"_a, "value"_a)
      .def_prop_ro("dtype", [](const PyTensor& self) { return self.tensor.dtype(); })
      .def_prop_ro("shape", [](const PyTensor& self) { return to_tuple(self.tensor.shape()); })
      .def_prop_ro("strides", [](const PyTensor& self) { return to_tuple(self.tensor.strides()); })
      .def_prop_ro("device", [](const PyTensor& self) { return self.tensor.device(); })
      .def_ro("read_only", &PyTensor::read_only)
      .def(
          "to",
          [](const PyTensor& self, const std::string& device) {
            return converted(self, [&] { return self.tensor.to(device); });
          },
          "device"_a)
      .def(
          "astype",
          [](const PyTensor& self, DType dtype) {
            return converted(self, [&] { return self.tensor.astype(dtype); });
          },
          "dtype"_a)
      .def("contiguous",
           [](const PyTensor& self) {
             return converted(self, [&] { return self.tensor.contiguous(); });
           })
      .def(
          "copy_from",
          [](const PyTensor& self, nb::handle source) {
            if (self.read_only) throw Error(ErrorKind::input, "copy_from: the tensor is read-only");
            const Tensor from = import_tensor(source, {"source"}).tensor;
            without_gil([&] { self.tensor.copy_from(from); });
          },
          "source"_a.none())
      .def("numpy", to_numpy)
      .def("torch", to_torch)
      .def(
          "__array__",
          [](const PyTensor& self, nb::handle dtype, nb::handle copy) {
            return nb::module_::import_("numpy").attr("array")(to_numpy(self), dtype,
                                                               "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", dlpack_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", [](const PyTensor& self) {
        const std::string_view format = self.tensor.quantization();
        return nb::str("Tensor({}{}, device={!r})")
            .format(std::string(format.empty() ? to_string(self.tensor.dtype()) : format),
                    nb::list(to_tuple(self.tensor.shape())), self.tensor.device());
      });
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  // The types are numbered from 0, and the first number past them has no name that parses.
  for (int number = 0; const auto dtype = parse_dtype(to_string(static_cast<DType>(number)));
       ++number) {
    dtypes.value(std::string(to_string(*dtype)).c_str(), *dtype);
  }
  bind_tensor_class(module);
  module.def("as_tensor",
             [](nb::handle data, const std::string& role) { return import_tensor(data, {role}); });
}

}  // namespace andon::python
