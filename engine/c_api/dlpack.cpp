// Converts between Tensor and DLPack, for the C API and for Python.
#include "andon/dlpack.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "ir/types/dtype.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

DLDataTypeCode type_code(DType dtype) {
  switch (dtype) {
    case f32:
    case f16: return kDLFloat;
    case bf16: return kDLBfloat;
    case i32:
    case i64:
    case i8: return kDLInt;
    case u8: return kDLUInt;
    case boolean: return kDLBool;
  }
  unhandled_enumerator();
}

std::string type_name(DLDataType type) {
  constexpr std::array kNames{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name = type.code < kNames.size()
                         ? cat(kNames[type.code], int{type.bits})
                         : cat("DLPack code ", int{type.code}, " of ", int{type.bits}, " bits");
  return type.lanes == 1 ? name : cat(name, "x", int{type.lanes});
}

DType dtype_of(DLDataType type) {
  for (const DType dtype : ir::all_dtypes()) {
    if (type.code == type_code(dtype) && type.bits == 8 * size_of(dtype) && type.lanes == 1)
      return dtype;
  }
  fail(ErrorKind::input, "its type is ", type_name(type), ", and Andon takes ",
       ir::dtype_names(" and "));
}

DLDevice device_of(const Tensor& tensor) {
  if (tensor.on_host()) return {kDLCPU, 0};
  const std::string name = tensor.device();
  DLDevice device{kDLVulkan, 0};
  std::from_chars(name.data() + name.find(':') + 1, name.data() + name.size(), device.device_id);
  return device;
}

struct Export {
  Tensor tensor;
  Dims shape;  // Copies, since DLPack hands out mutable pointers.
  Dims strides;
  DLManagedTensorVersioned managed{};
};

void delete_export(DLManagedTensorVersioned* managed) {
  delete static_cast<Export*>(managed->manager_ctx);
}

}  // namespace

Tensor from_dlpack(const DLManagedTensorVersioned& tensor, std::shared_ptr<const void> owner) {
  if (tensor.version.major != DLPACK_MAJOR_VERSION) {
    fail(ErrorKind::input, "it is of DLPack version ", tensor.version.major,
         ", and Andon reads version ", DLPACK_MAJOR_VERSION);
  }
  const DLTensor& view = tensor.dl_tensor;
  const DLDeviceType where = view.device.device_type;
  if (where == kDLVulkan && tensor.deleter == delete_export) {
    return static_cast<const Export*>(tensor.manager_ctx)->tensor;
  }
  // Memory that CUDA or ROCm has pinned is still host memory.
  if (where != kDLCPU && where != kDLCUDAHost && where != kDLROCMHost) {
    fail(ErrorKind::input, "it is on a device of DLPack type ", static_cast<int>(where),
         ", and Andon takes tensors in host memory");
  }
  const DType dtype = dtype_of(view.dtype);
  if (view.ndim < 0 || view.ndim > kMaxRank) {
    fail(ErrorKind::input, "its rank is ", view.ndim, ", and must be from 0 to ", kMaxRank);
  }
  if (view.ndim > 0 && view.shape == nullptr) fail(ErrorKind::input, "its shape is null");
  Dims shape(view.shape, view.shape + view.ndim);
  if (view.data == nullptr && std::ranges::find(shape, 0) == shape.end()) {
    fail(ErrorKind::input, "it has the shape ", shape, " but no memory");
  }
  Dims strides = view.strides != nullptr ? Dims(view.strides, view.strides + view.ndim) : Dims{};
  const auto* data = static_cast<const std::byte*>(view.data);
  return Tensor::wrap(data != nullptr ? data + view.byte_offset : nullptr, dtype, std::move(shape),
                      std::move(strides), std::move(owner));
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  if (!tensor.defined()) fail(ErrorKind::input, "to_dlpack: the tensor is not defined");
  auto held = std::make_unique<Export>(tensor, tensor.shape(), tensor.strides());
  held->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = held.get(),
      .deleter = delete_export,
      .flags = 0,
      .dl_tensor = {.data = tensor.on_host() ? tensor.data() : nullptr,
                    .device = device_of(tensor),
                    .ndim = tensor.rank(),
                    .dtype = {static_cast<std::uint8_t>(type_code(tensor.dtype())),
                              static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1},
                    .shape = held->shape.data(),
                    .strides = held->strides.data(),
                    .byte_offset = 0}};
  return &held.release()->managed;
}

}  // namespace andon
