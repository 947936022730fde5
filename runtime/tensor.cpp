#include "andon/tensor.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "andon/memory.hpp"
#include "ir/types/dtype.hpp"
#include "ir/types/number.hpp"
#include "runtime/device_copy.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/devices.hpp"
#include "runtime/quantized.hpp"
#include "runtime/strided.hpp"
#include "support/checked.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

using runtime::TensorAccess;

void check_shape(DType dtype, const Dims& shape) {
  if (!ir::is_known(dtype)) fail(ErrorKind::input, "a tensor's type is unknown");
  if (std::ssize(shape) > kMaxRank) {
    fail(ErrorKind::limit, "a tensor of rank ", shape.size(), " is past the limit of ", kMaxRank);
  }
  double bytes = size_of(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::input, "the shape ", shape, " has a negative size");
    bytes *= static_cast<double>(std::max<std::int64_t>(size, 1));
  }
  if (bytes > static_cast<double>(kMaxTensorBytes)) {
    fail(ErrorKind::limit, dtype, shape, " is past the limit of ", kMaxTensorBytes,
         " bytes for a tensor");
  }
}

Dims checked_strides(DType dtype, const Dims& shape, Dims strides) {
  check_shape(dtype, shape);
  if (strides.empty()) return runtime::row_major_strides(shape);
  if (strides.size() != shape.size()) {
    fail(ErrorKind::input, "the strides ", strides, " don't fit the shape ", shape);
  }
  constexpr std::int64_t kBeyondAnyAddress = std::int64_t{1} << 56;
  const runtime::Reach reach = runtime::reach(shape, strides);
  if (reach.low < -kBeyondAnyAddress || reach.high > kBeyondAnyAddress) {
    fail(ErrorKind::limit, "the strides ", strides, " reach past any address");
  }
  return strides;
}

std::shared_ptr<void> allocate_on_host(std::int64_t bytes) {
  // Large blocks ask for huge pages: faulting in small ones takes longer than most kernels run.
  constexpr std::int64_t kCacheLine = 64;
  constexpr std::int64_t kHugePage = 2 << 20;
  const std::int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : kCacheLine;
  const auto padded =
      static_cast<std::size_t>(round_up(std::max<std::int64_t>(bytes, 1), alignment));
  void* memory = std::aligned_alloc(static_cast<std::size_t>(alignment), padded);
  if (memory == nullptr) {
    fail(ErrorKind::out_of_memory, "out of memory: can't allocate ", bytes, " bytes on the host");
  }
  if (alignment == kHugePage) madvise(memory, padded, MADV_HUGEPAGE);
  return {memory, std::free};
}

int device_index(const Tensor& tensor) {
  return tensor.on_host() ? -1 : TensorAccess::memory(tensor)->device();
}

void check_defined(const Tensor& tensor) {
  if (!tensor.defined()) fail(ErrorKind::input, "the Tensor is empty");
}

void check_not_quantized(const Tensor& tensor, std::string_view what) {
  if (tensor.quantization().empty()) return;
  fail(ErrorKind::input, "the tensor ", tensor.quantization(), tensor.shape(),
       " is quantised, so it ", what, "; astype(f32) gives its values");
}

Tensor copy_of(const Tensor& source, int device) {
  Tensor copy = TensorAccess::allocate(source.dtype(), source.shape(), device);
  copy.copy_from(source);
  return copy;
}

template <typename T>
Tensor from_values(const std::vector<T>& values, DType given, Dims shape, DType dtype) {
  Tensor result = Tensor::empty(dtype, std::move(shape));
  if (std::ssize(values) != result.size()) {
    fail(ErrorKind::input, values.size(), " values don't fill the shape ", result.shape());
  }
  runtime::copy_elements(result, Tensor::wrap(values.data(), given, result.shape()));
  return result;
}

template <typename T>
std::vector<T> to_values(const Tensor& tensor, DType wanted) {
  const Tensor host = tensor.astype(tensor.dtype()).to("cpu");
  std::vector<T> values(static_cast<std::size_t>(host.size()));
  runtime::copy_elements(Tensor::wrap(values.data(), wanted, host.shape()), host);
  return values;
}

}  // namespace

Tensor TensorAccess::allocate(DType dtype, Dims shape, int device) {
  Tensor tensor;
  tensor.strides_ = checked_strides(dtype, shape, {});
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.defined_ = true;
  const std::int64_t bytes = tensor.size() * size_of(dtype);
  if (device >= 0) {
    tensor.memory_ = allocate_on_vulkan(device, bytes);
  } else {
    tensor.owner_ = allocate_on_host(bytes);
    tensor.address_ = reinterpret_cast<std::uintptr_t>(tensor.owner_.get());
  }
  return tensor;
}

void TensorAccess::resize(Tensor& tensor, const Dims& shape) {
  tensor.shape_ = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    tensor.strides_[axis] = stride;
    stride = checked_mul(stride, std::max<std::int64_t>(shape[axis], 1));
  }
}

Tensor TensorAccess::reinterpret(Tensor bytes, DType dtype, std::shared_ptr<const void> owner) {
  bytes.dtype_ = dtype;
  bytes.shape_[0] /= size_of(dtype);
  bytes.strides_[0] = 1;
  if (owner && bytes.owner_)
    owner = std::make_shared<std::array<decltype(owner), 2>>(std::array{owner, bytes.owner_});
  if (owner) bytes.owner_ = std::move(owner);
  return bytes;
}

Tensor reinterpret(const Tensor& bytes, DType dtype, std::shared_ptr<const void> owner) {
  check_defined(bytes);
  check_shape(dtype, {});
  if (bytes.dtype() != u8 || bytes.rank() != 1 || !bytes.is_contiguous()) {
    fail(ErrorKind::input, "reinterpret: it takes a row-major u8 tensor of rank 1, and got ",
         bytes.dtype(), bytes.shape(), " with the strides ", bytes.strides());
  }
  const auto width = static_cast<std::uintptr_t>(size_of(dtype));
  if (bytes.size() % size_of(dtype) != 0 || TensorAccess::address(bytes) % width != 0) {
    fail(ErrorKind::input, "reinterpret: the tensor's address and its length of ", bytes.size(),
         " must be multiples of ", width, ", the size of ", dtype);
  }
  return TensorAccess::reinterpret(bytes, dtype, std::move(owner));
}

Tensor Tensor::empty(DType dtype, Dims shape, std::string_view device) {
  return TensorAccess::allocate(dtype, std::move(shape), runtime::find_device(device).index);
}

Tensor Tensor::full(DType dtype, Dims shape, double value) {
  const DefaultFloatState float_state;
  Tensor result = empty(dtype, std::move(shape));
  std::int64_t element = 0;
  ir::store_number(&element, dtype, ir::convert({.real = value}, f32, dtype));
  runtime::copy_elements(result, wrap(&element, dtype, result.shape(), Dims(result.rank(), 0)));
  return result;
}

Tensor Tensor::from(const std::vector<float>& values, Dims shape, DType dtype) {
  return from_values(values, f32, std::move(shape), dtype);
}

Tensor Tensor::from_integers(const std::vector<std::int64_t>& values, Dims shape, DType dtype) {
  return from_values(values, i64, std::move(shape), dtype);
}

Tensor Tensor::wrap(const void* data, DType dtype, Dims shape, Dims strides,
                    std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.strides_ = checked_strides(dtype, shape, std::move(strides));
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.defined_ = true;
  tensor.address_ = reinterpret_cast<std::uintptr_t>(data);
  tensor.owner_ = std::move(owner);
  if (tensor.size() > 0 && data == nullptr) {
    fail(ErrorKind::input, "the data of a ", dtype, tensor.shape_, " tensor is null");
  }
  return tensor;
}

std::int64_t Tensor::size() const {
  std::int64_t count = defined_ ? 1 : 0;
  for (const std::int64_t size : shape_) count *= size;
  return count;
}

bool Tensor::is_contiguous() const {
  std::int64_t expected = 1;
  bool dense = true;
  for (std::size_t i = shape_.size(); i-- > 0;) {
    dense = dense && (shape_[i] == 1 || strides_[i] == expected);
    expected *= shape_[i];
  }
  return dense || expected == 0;
}

std::string Tensor::device() const {
  return on_host() ? "cpu" : runtime::DeviceId{Backend::vulkan, memory_->device()}.name();
}

std::string_view Tensor::quantization() const {
  return quantization_ ? std::string_view(quantization_->format->name) : std::string_view();
}

void* Tensor::data() const {
  check_not_quantized(*this, "has no elements in memory");
  if (!on_host()) {
    fail(ErrorKind::input, "the tensor is on ", device(), "; bring it back with to(\"cpu\")");
  }
  return reinterpret_cast<void*>(address_);  // NOLINT(performance-no-int-to-ptr): it was a pointer.
}

double Tensor::at(const Dims& index) const {
  const DefaultFloatState float_state;
  check_defined(*this);
  bool inside = index.size() == shape_.size();
  std::int64_t offset = 0;
  for (std::size_t i = 0; inside && i < index.size(); ++i) {
    inside = index[i] >= 0 && index[i] < shape_[i];
    if (inside) offset += index[i] * strides_[i];
  }
  if (!inside) fail(ErrorKind::index, "the index ", index, " is outside ", dtype_, shape_);
  if (quantization_) {
    const std::int64_t row = offset / shape_.back();
    return runtime::dequantize_rows(*this, row, row + 1).at({0, index.back()});
  }
  if (!on_host()) return view({}, {}, offset).to("cpu").at({});
  const std::byte* element = static_cast<const std::byte*>(data()) + offset * size_of(dtype_);
  return ir::as_real(ir::load_number(element, dtype_), dtype_);
}

std::vector<float> Tensor::to_floats() const { return to_values<float>(*this, f32); }
std::vector<std::int64_t> Tensor::to_integers() const {
  return to_values<std::int64_t>(*this, i64);
}

Tensor Tensor::view(Dims shape, Dims strides, std::int64_t offset) const {
  check_defined(*this);
  check_not_quantized(*this, "has no views");
  Tensor result = *this;
  result.strides_ = checked_strides(dtype_, shape, std::move(strides));
  result.shape_ = std::move(shape);
  if (result.size() == 0) return result;
  const runtime::Reach has = runtime::reach(shape_, strides_);
  const runtime::Reach wants = runtime::reach(result.shape_, result.strides_);
  if (offset < has.low - wants.low || offset > has.high - wants.high) {
    fail(ErrorKind::input, "a view of shape ", result.shape_, " with strides ", result.strides_,
         " at offset ", offset, " reaches outside ", dtype_, shape_);
  }
  result.address_ += static_cast<std::uintptr_t>(offset * size_of(dtype_));
  return result;
}

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : copy_of(*this, device_index(*this));
}

Tensor Tensor::astype(DType dtype) const {
  check_defined(*this);
  if (quantization_) return runtime::dequantize(*this).astype(dtype);
  if (dtype == dtype_) return *this;
  Tensor result = empty(dtype, shape_);
  runtime::copy_elements(result, to("cpu"));
  return result;
}

Tensor Tensor::to(std::string_view device) const {
  check_defined(*this);
  const int index = runtime::find_device(device).index;
  if (index >= 0) check_not_quantized(*this, "stays on the host, and `compile` uploads it");
  return index == device_index(*this) ? *this : copy_of(*this, index);
}

void Tensor::copy_from(const Tensor& source) const {
  check_defined(*this);
  check_defined(source);
  if (source.dtype_ != dtype_ || source.shape_ != shape_) {
    fail(ErrorKind::input, "can't copy ", source.dtype_, source.shape_, " into ", dtype_, shape_);
  }
  check_not_quantized(*this, "can't be written");
  if (size() == 0) return;
  if (source.quantization_) {
    copy_from(source.astype(f32));
  } else if (runtime::overlap(*this, source)) {
    copy_from(copy_of(source, -1));
  } else if (on_host() && source.on_host()) {
    runtime::copy_elements(*this, source);
  } else {
    runtime::copy_with_device(*this, source);
  }
}

}  // namespace andon
