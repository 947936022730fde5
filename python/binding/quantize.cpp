// Quantised tensors, and the GGUF files that hold them.
#include "andon/quantize.hpp"

#include <nanobind/stl/vector.h>

#include <type_traits>

#include "andon/gguf.hpp"
#include "binding.hpp"

namespace andon::python {
namespace {

nb::object from_gguf_value(const GgufValue& given) {
  const auto convert = []<typename T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, GgufValue::Array>) {
      return to_list(value, from_gguf_value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      // Some vocabularies hold pieces of characters. This keeps their bytes.
      PyObject* text = PyUnicode_DecodeUTF8(value.data(), std::ssize(value), "surrogateescape");
      if (text == nullptr) throw nb::python_error();
      return nb::steal(text);
    } else {
      return nb::cast(value);
    }
  };
  return std::visit(convert, given.value);
}

PyTensor blocks_as_bytes(const Tensor& quantized) {
  const std::span<const std::byte> blocks = blocks_of(quantized);
  Dims shape = quantized.shape();
  shape.back() = blocks.empty() ? 0 : std::ssize(blocks) / (quantized.size() / shape.back());
  return {Tensor::wrap(blocks.data(), u8, shape, {}, std::make_shared<Tensor>(quantized)), true};
}

}  // namespace

void bind_quantization(nb::module_& module, nb::class_<PyTensor>& tensor) {
  tensor
      .def_prop_ro("quantization",
                   [](const PyTensor& self) -> nb::object {
                     const std::string format(self.tensor.quantization());
                     return format.empty() ? nb::none() : nb::cast(format);
                   })
      .def("blocks", [](const PyTensor& self) { return blocks_as_bytes(self.tensor); });

  module.def("quantization_formats", quantization_formats);
  module.def("quantize", [](nb::handle object, const std::string& format) {
    const Tensor values = import_tensor(object, {"values"}).tensor;
    return PyTensor{without_gil([&] { return quantize(values, format); }), true};
  });
  module.def(
      "from_codes",
      [](nb::handle codes, nb::handle scales, nb::handle zero_points, int bits,
         std::int64_t group) {
        const Tensor integers = import_tensor(codes, {"codes"}).tensor;
        const Tensor factors = import_tensor(scales, {"scales"}).tensor;
        const Tensor zeros =
            zero_points.is_none() ? Tensor() : import_tensor(zero_points, {"zero_points"}).tensor;
        return PyTensor{
            without_gil([&] { return from_codes(integers, factors, zeros, bits, group); }), true};
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("from_blocks", [](nb::handle object, const std::string& format, const Dims& shape) {
    const Tensor given = import_tensor(object, {"blocks"}).tensor;
    if (given.dtype() != u8) {
      fail_type("blocks must be u8, not " + std::string(to_string(given.dtype())));
    }
    const auto bytes = std::make_shared<Tensor>(given.to("cpu").contiguous());
    const std::span blocks(static_cast<const std::byte*>(bytes->data()), bytes->size());
    return PyTensor{from_blocks(blocks, format, shape, bytes), true};
  });
  module.def("load_gguf", [](const std::string& path) {
    const GgufFile file = without_gil([&] { return load_gguf(path); });
    nb::dict metadata;
    for (const auto& [key, value] : file.metadata) metadata[nb::cast(key)] = from_gguf_value(value);
    nb::dict unsupported;
    for (const auto& [name, format] : file.unsupported) unsupported[nb::cast(name)] = format;
    return nb::make_tuple(metadata, export_tensors(file.tensors, true), unsupported);
  });
}

}  // namespace andon::python
