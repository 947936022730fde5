// `from_codes`: lays integer codes, scales and zero points out as the blocks of an integer format.
#include <algorithm>
#include <cstring>

#include "andon/quantize.hpp"
#include "runtime/quantized.hpp"
#include "runtime/strided.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

/// The codes of a format are unsigned. Adding the same number to signed codes and to their zero
/// points makes them so, and changes no value.
class CodeShift {
 public:
  CodeShift(DType dtype, int bits) : dtype_(dtype), bits_(bits) {}

  std::uint8_t of_zero() const { return dtype_ == i8 ? 1 << (bits_ - 1) : 0; }

  /// The element at `position` of a row-major tensor on the host, shifted.
  std::uint8_t at(const Tensor& tensor, const std::uint8_t* elements, std::int64_t position,
                  std::string_view what) const {
    const std::uint8_t shifted = elements[position] + of_zero();
    if (shifted >> bits_ == 0) return shifted;
    const Dims index = runtime::index_at(tensor, position);
    fail(ErrorKind::input, "from_codes: the ", what, " at ", index, " is ", tensor.at(index),
         ", and ", bits_, " bits of ", dtype_, " hold ", -of_zero(), " to ",
         (1 << bits_) - 1 - of_zero());
  }

 private:
  DType dtype_;
  int bits_;
};

/// A row-major copy of `tensor` on the host, broadcast to `groups`.
Tensor for_each_group(const Tensor& tensor, const Dims& groups, std::string_view what) {
  const Tensor host = tensor.to("cpu");
  Dims strides(groups.size());
  bool fits = host.shape().size() <= groups.size();
  for (std::size_t back = 1; fits && back <= host.shape().size(); ++back) {
    const std::int64_t size = host.shape().end()[-back];
    fits = size == 1 || size == groups.end()[-back];
    if (size != 1) strides.end()[-back] = host.strides().end()[-back];
  }
  if (!fits) {
    fail(ErrorKind::input, "from_codes: the ", what, " have the shape ", tensor.shape(),
         ", which doesn't broadcast to that of the groups, ", groups);
  }
  return host.view(groups, strides).contiguous();
}

void check_code_arguments(const Tensor& codes, const Tensor& scales, const Tensor& zero_points,
                          int bits, std::int64_t group) {
  const auto refuse = [](const auto&... why) { fail(ErrorKind::input, "from_codes: ", why...); };
  if (!codes.defined() || !scales.defined()) refuse("the codes and the scales must be defined");
  if (codes.dtype() != i8 && codes.dtype() != u8) {
    refuse("the codes are ", codes.dtype(), ", and must be i8 or u8");
  }
  if (codes.rank() == 0) refuse("the codes must have an axis");
  if (!is_float(scales.dtype())) refuse("the scales are ", scales.dtype(), ", and must be floats");
  if (zero_points.defined() && zero_points.dtype() != codes.dtype()) {
    refuse("the zero points are ", zero_points.dtype(), ", and the codes are ", codes.dtype());
  }
  if (bits != 4 && bits != 8) refuse("bits is ", bits, ", and must be 4 or 8");
  if (group < 0) refuse("group is ", group, ", and can't be negative");
}

}  // namespace

Tensor from_codes(const Tensor& codes, const Tensor& scales, const Tensor& zero_points, int bits,
                  std::int64_t group) {
  check_code_arguments(codes, scales, zero_points, bits, group);
  const std::int64_t length = codes.shape().back();
  if (group == 0 || group > length) group = std::max<std::int64_t>(length, 1);
  ir::BlockFormatPtr format = ir::integer_format(bits, group);
  if (!format) fail(ErrorKind::limit, "from_codes: a group of ", group, " codes is too long");

  Dims groups = codes.shape();
  groups.back() = ceil_div(length, group);
  const Tensor all_codes = codes.to("cpu").contiguous();
  const Tensor all_scales = for_each_group(scales.astype(f32), groups, "scales");
  const Tensor all_zeros =
      for_each_group(zero_points.defined() ? zero_points : Tensor::full(codes.dtype(), {}, 0),
                     groups, "zero points");
  const auto bytes_of = [](const Tensor& tensor) {
    return static_cast<std::uint8_t*>(tensor.data());
  };
  const std::uint8_t* code_bytes = bytes_of(all_codes);
  const auto blocks = std::make_shared<Tensor>(
      Tensor::empty(u8, {checked_mul(all_scales.size(), format->block_bytes)}));

  const CodeShift shift(codes.dtype(), bits);
  for (std::int64_t block = 0; block < all_scales.size(); ++block) {
    std::uint8_t* to = bytes_of(*blocks) + block * format->block_bytes;
    std::memcpy(to, bytes_of(all_scales) + block * sizeof(float), sizeof(float));
    to += sizeof(float);
    const std::uint8_t zero = shift.at(all_zeros, bytes_of(all_zeros), block, "zero point");
    *to++ = zero;
    const std::int64_t column = block % groups.back() * group;
    const std::int64_t first = block / groups.back() * length + column;
    const std::int64_t count = std::min(group, length - column);
    const auto code = [&](std::int64_t i) {
      return i < count ? shift.at(all_codes, code_bytes, first + i, "code") : zero;
    };
    if (bits == 8) {
      for (std::int64_t i = 0; i < group; ++i) to[i] = code(i);
    } else {
      for (std::int64_t i = 0; i < group; i += 2) to[i / 2] = code(i) | code(i + 1) << 4;
    }
  }
  const std::span bytes(bytes_of(*blocks), blocks->size());
  return runtime::wrap_blocks(std::as_bytes(bytes), {std::move(format)}, codes.shape(), blocks);
}

}  // namespace andon
