// Tensors that reveal any access outside their elements. Sanitizers don't instrument generated
// code, so tests use these instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "andon/executable.hpp"

namespace andon::test {

enum class Fence : std::uint8_t {
  after,   ///< On the host, ending as near an unreadable page as its alignment allows.
  before,  ///< On the host, starting just past one.
  device,  ///< On the Vulkan device, between margins.
};

/// A tensor whose surroundings and gaps hold sentinels, which read as NaN in every float type.
class Fenced {
 public:
  /// Its elements are poisoned. A `shifted` one lies at an address that 16 doesn't divide.
  Fenced(DType dtype, const Dims& shape, const Dims& strides, Fence fence, bool shifted);
  /// A copy of `source`, with its strides.
  Fenced(const Tensor& source, Fence fence, bool shifted);

  const Tensor& tensor() const { return tensor_; }
  /// Whether every byte is as it was made.
  bool untouched() const;
  /// A row-major copy. An element still poisoned, or a changed sentinel, fails the test.
  Tensor result(const std::string& name) const;

 private:
  void place(DType dtype, const Dims& shape, const Dims& strides, const Tensor* source, Fence fence,
             bool shifted);
  std::vector<std::byte> read() const;

  Tensor whole_;
  Tensor tensor_;
  std::vector<std::byte> image_;  // Of `whole_`, as it was made.
  bool poisoned_ = false;
  std::vector<std::int64_t> offsets_;  // In bytes, of each element within it.
};

struct Placing {
  bool shifted = false;                          ///< Every input and output.
  std::map<std::string, Dims> output_strides{};  ///< The others are row-major.
  SizeValues sizes{};  ///< The call's own sizes, such as a position in a cache.
};

/// Runs with fenced inputs and poisoned outputs of the types and shapes in `like`, once for each
/// kind of fence that the device has, and returns the outputs, and the new values of the updated
/// inputs, which are copies of the caller's. The test fails if another input or a sentinel changed,
/// an element was not written, or the runs disagree.
TensorMap run_fenced(const Executable& executable, const TensorMap& inputs, const TensorMap& like,
                     const Placing& placing = {});

/// Zeros that take no memory until they are written.
std::shared_ptr<std::byte> sparse_mapping(std::int64_t bytes);

}  // namespace andon::test
