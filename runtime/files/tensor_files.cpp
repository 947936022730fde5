#include "runtime/files/tensor_files.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "andon/quantize.hpp"
#include "ir/types/dtype.hpp"
#include "ir/types/number.hpp"
#include "support/checked.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

static_assert(std::endian::native == std::endian::little);
using Kind = StoredType::Kind;

std::uint64_t load_bits(const char* address, StoredType stored) {
  const std::uint64_t bits = little_endian({address, static_cast<std::size_t>(stored.bytes)});
  return stored.big_endian ? __builtin_bswap64(bits) >> (64 - 8 * stored.bytes) : bits;
}

double real_of(std::uint64_t bits, StoredType stored) {
  if (stored.bytes == 8) return std::bit_cast<double>(bits);
  if (stored.bytes == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  const auto half = static_cast<std::uint16_t>(bits);
  return stored.kind == Kind::bfloat ? ir::from_bf16(half) : ir::from_f16(half);
}

template <typename Value>
[[noreturn]] void does_not_fit(Value value, StoredType stored, DType dtype) {
  fail(ErrorKind::input, "the ", stored.name(), " value ", value, " does not fit in ", dtype);
}

ir::Number convert_element(std::uint64_t bits, StoredType stored, DType dtype, bool& rounded) {
  if (stored.kind == Kind::boolean) return {.integer = bits != 0 ? 1 : 0};
  if (stored.is_float()) {
    const double value = real_of(bits, stored);
    if (!std::isfinite(value)) return {.real = value};
    const double held = ir::round_to(dtype, value);
    if (std::isinf(held)) does_not_fit(value, stored, dtype);
    rounded |= held != value;
    return {.real = held};
  }
  const int spare = stored.kind == Kind::signed_integer ? 64 - 8 * stored.bytes : 0;
  const std::int64_t value = static_cast<std::int64_t>(bits << spare) >> spare;
  if (stored.kind == Kind::unsigned_integer && value < 0)
    does_not_fit(std::to_string(bits), stored, dtype);
  if (value < ir::traits(dtype).min_integer || value > ir::traits(dtype).max_integer) {
    does_not_fit(value, stored, dtype);
  }
  return {.integer = value};
}

}  // namespace

StoredType StoredType::of(DType dtype) {
  const ir::DTypeTraits& traits = ir::traits(dtype);
  switch (traits.type_class) {
    case ir::DTypeClass::floating:
      return {dtype == bf16 ? Kind::bfloat : Kind::ieee_float, traits.bytes};
    case ir::DTypeClass::integer:
      return {traits.is_signed ? Kind::signed_integer : Kind::unsigned_integer, traits.bytes};
    case ir::DTypeClass::boolean: return {Kind::boolean, traits.bytes};
  }
  unhandled_enumerator();
}

bool StoredType::is(DType dtype) const { return kind == of(dtype).kind && bytes == size_of(dtype); }

std::string StoredType::name() const {
  switch (kind) {
    case Kind::ieee_float: return cat("float", 8 * bytes);
    case Kind::bfloat: return cat("bfloat", 8 * bytes);
    case Kind::signed_integer: return cat("int", 8 * bytes);
    case Kind::unsigned_integer: return cat("uint", 8 * bytes);
    case Kind::boolean: return "bool";
  }
  unhandled_enumerator();
}

Converted convert_elements(std::string_view bytes, StoredType stored, DType dtype, Dims shape) {
  const DefaultFloatState float_state;
  Converted result{Tensor::empty(dtype, std::move(shape))};
  if (bytes.empty()) return result;
  auto* next = static_cast<char*>(result.tensor.data());
  if (stored.is(dtype) && !stored.big_endian && dtype != boolean) {
    std::memcpy(next, bytes.data(), bytes.size());
    return result;
  }
  for (std::size_t at = 0; at < bytes.size(); at += static_cast<std::size_t>(stored.bytes)) {
    const std::uint64_t bits = load_bits(&bytes[at], stored);
    ir::store_number(next, dtype, convert_element(bits, stored, dtype, result.rounded));
    next += size_of(dtype);
  }
  return result;
}

std::int64_t stored_bytes(const Dims& shape, int element_bytes) {
  if (shape.size() > kMaxRank) {
    fail(ErrorKind::limit, "a rank of ", shape.size(), " is past the limit of ", kMaxRank);
  }
  // An empty tensor's other sizes must still give strides that fit.
  std::int64_t bytes = element_bytes;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      fail(ErrorKind::limit, "the shape ", shape, " is past the limit of ", kMaxTensorBytes,
           " bytes for a tensor");
    }
  }
  return checked_product(shape) * element_bytes;
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

std::string little_endian_bytes(std::uint64_t value, int count) {
  return {std::bit_cast<std::array<char, 8>>(value).data(), static_cast<std::size_t>(count)};
}

std::string_view bytes_of(const Tensor& tensor) {
  if (!tensor.quantization().empty()) {
    const std::span<const std::byte> blocks = blocks_of(tensor);
    return {reinterpret_cast<const char*>(blocks.data()), blocks.size()};
  }
  return {static_cast<const char*>(tensor.data()),
          static_cast<std::size_t>(tensor.size() * size_of(tensor.dtype()))};
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kListed = 5;
  std::string text = names[0];
  for (std::size_t i = 1; i < std::min(names.size(), kListed); ++i) text += cat(", ", names[i]);
  return names.size() > kListed ? cat(text, " and ", names.size() - kListed, " more") : text;
}

std::string_view mistaken_format(std::string_view bytes) {
  constexpr std::array<std::array<std::string_view, 2>, 7> kSignatures{{
      {"PK\x03\x04", "; it is a zip archive, as .npz files and PyTorch checkpoints are"},
      {"\x1F\x8B\x08", "; it is compressed with gzip"},
      {"\x93NUMPY", "; it is a .npy file"},
      {"GGUF", "; it is a GGUF file, which load_gguf reads"},
      {"\x89HDF", "; it is an HDF5 file"},
      {"version https://git-lfs", "; it is a Git LFS pointer, which 'git lfs pull' replaces"},
      {"<!DOCTYPE", "; it is a web page"},
  }};
  if (bytes.empty()) return "; it is empty";
  for (const auto& [signature, remark] : kSignatures) {
    if (bytes.starts_with(signature)) return remark;
  }
  if (bytes.size() > 9 && bytes.substr(8, 2) == "{\"") return "; it is a .safetensors file";
  return "";
}

}  // namespace andon::runtime
