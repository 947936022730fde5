// Tensors: the data that a compiled graph reads and writes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "andon/dtype.hpp"

namespace andon {

namespace runtime {
class DeviceMemory;
struct Quantization;
struct TensorAccess;
}  // namespace runtime

/// A concrete shape, an index, or strides. Strides count elements, and may be zero or negative.
using Dims = std::vector<std::int64_t>;

/// A typed, strided view of memory on the host or on a device. Copies share that memory.
class Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;

  /// Row-major and uninitialised. `device` is "cpu", "vulkan" or "vulkan:N".
  static Tensor empty(DType dtype, Dims shape, std::string_view device = "cpu");
  static Tensor full(DType dtype, Dims shape, double value);
  /// A copy of `values`, in row-major order, converted to `dtype`.
  static Tensor from(const std::vector<float>& values, Dims shape, DType dtype = f32);
  static Tensor from_integers(const std::vector<std::int64_t>& values, Dims shape,
                              DType dtype = i64);
  /// Views the caller's memory, with `data` at element [0, ..., 0]. No strides means row-major.
  /// `owner` is held as long as any copy of the tensor lives.
  static Tensor wrap(const void* data, DType dtype, Dims shape, Dims strides = {},
                     std::shared_ptr<const void> owner = {});

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The number of elements.
  std::int64_t size() const;
  bool is_contiguous() const;
  bool on_host() const { return memory_ == nullptr; }
  /// "cpu" or "vulkan:N".
  std::string device() const;
  /// The format of a quantised tensor, such as "q4_0", and empty for any other. Such a tensor is on
  /// the host, its `dtype()` is f32, and `astype` gives its values. It has no `data()` and no
  /// views.
  std::string_view quantization() const;

  /// The address of element [0, ..., 0]; an error for a tensor on a device.
  void* data() const;
  /// One element, converted.
  double at(const Dims& index) const;
  /// Every element in row-major order, converted.
  std::vector<float> to_floats() const;
  std::vector<std::int64_t> to_integers() const;

  /// Another view of the same memory, starting `offset` elements after this one's first.
  /// It must stay within the span that this tensor covers.
  Tensor view(Dims shape, Dims strides = {}, std::int64_t offset = 0) const;
  /// This tensor if it is row-major already, else a copy that is.
  Tensor contiguous() const;
  /// This tensor if it has that type already and is not quantised, else a copy on the host that
  /// has.
  Tensor astype(DType dtype) const;
  /// This tensor if it is there already, else a row-major copy on `device`.
  Tensor to(std::string_view device) const;
  /// Overwrites the elements with those of `source`, which has the same type and shape.
  void copy_from(const Tensor& source) const;

 private:
  friend struct runtime::TensorAccess;
  Dims shape_;
  Dims strides_;
  std::uintptr_t address_ = 0;  // On a device, bytes into `memory_`.
  std::shared_ptr<const void> owner_;
  std::shared_ptr<runtime::DeviceMemory> memory_;
  std::shared_ptr<const runtime::Quantization> quantization_;
  DType dtype_ = f32;
  bool defined_ = false;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace andon
