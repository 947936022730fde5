// Tensor files.
#include "andon/files.hpp"

#include <nanobind/stl/optional.h>

#include "binding.hpp"

namespace andon::python {

using namespace nb::literals;

void bind_files(nb::module_& module) {
  module.def(
      "load_npy",
      [](const std::string& path, std::optional<DType> dtype) {
        return PyTensor{without_gil([&] { return load_npy(path, dtype); })};
      },
      "path"_a, "dtype"_a.none());
  module.def("save_npy", [](const std::string& path, nb::handle object) {
    const Tensor tensor = import_tensor(object, {"tensor"}).tensor;
    without_gil([&] { save_npy(path, tensor); });
  });
  module.def("load_safetensors", [](const std::string& path) {
    return export_tensors(without_gil([&] { return load_safetensors(path); }), true);
  });
  module.def("save_safetensors", [](const std::string& path, const nb::dict& objects) {
    const TensorMap tensors = import_tensors(objects, "tensor");
    without_gil([&] { save_safetensors(path, tensors); });
  });
}

}  // namespace andon::python
