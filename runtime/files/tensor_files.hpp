// The readers behind load_npy, load_safetensors and load_gguf, and what they share.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "andon/gguf.hpp"
#include "andon/tensor.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"

namespace andon::runtime {

inline constexpr std::int64_t kMaxNpyHeaderBytes = std::int64_t{1} << 20;
inline constexpr std::int64_t kMaxSafetensorsHeaderBytes = 100'000'000;  // The format's own limit.

/// `path` is only for messages.
Tensor read_npy(std::string_view bytes, const std::string& path, std::optional<DType> wanted);
/// `left_out` receives the names of the tensors that were skipped with a warning.
TensorMap read_safetensors(const FileBytes& file, const std::string& path,
                           std::set<std::string>* left_out = nullptr);

/// Reads a .safetensors file or a checkpoint's index, whichever `file` is.
TensorMap read_checkpoint(const FileBytes& file, const std::string& path);
/// The other parts of a split file are found from `path`.
GgufFile read_gguf(const FileBytes& bytes, const std::string& path);

/// Whether a file is meant as the JSON index of a sharded checkpoint.
bool is_safetensors_index(std::string_view bytes, std::string_view path);
/// Reads the tensors that the index lists, from the shards in the folder of `path`.
TensorMap read_safetensors_index(std::string_view text, const std::string& path);

/// Throws an input error about a file's contents. The function that reads the file catches it, and
/// puts the file's path in front of the message.
template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorKind::input, parts...);
}

/// An element type as a file stores it. Files may hold types that Andon lacks, such as float64.
struct StoredType {
  enum class Kind : std::uint8_t { ieee_float, bfloat, signed_integer, unsigned_integer, boolean };
  Kind kind = Kind::ieee_float;
  int bytes = 4;
  bool big_endian = false;

  static StoredType of(DType dtype);
  bool is_float() const { return kind == Kind::ieee_float || kind == Kind::bfloat; }
  bool is_integer() const { return kind == Kind::signed_integer || kind == Kind::unsigned_integer; }
  /// Whether this is `dtype`, in either byte order.
  bool is(DType dtype) const;
  /// As NumPy has it: "float64".
  std::string name() const;
};

struct Converted {
  Tensor tensor;
  bool rounded = false;
};
/// A copy of `bytes`, which may lie at any address, as a row-major tensor. Both types are floats,
/// or both integers, or both bools. A value that doesn't fit is an error.
Converted convert_elements(std::string_view bytes, StoredType stored, DType dtype, Dims shape);

/// The size in bytes of a tensor of this shape. It is an error if that is over the limit.
std::int64_t stored_bytes(const Dims& shape, int element_bytes);
/// An unsigned number of up to eight bytes, least significant first.
std::uint64_t little_endian(std::string_view bytes);
std::string little_endian_bytes(std::uint64_t value, int count);
/// The elements of a contiguous tensor on the host, or the blocks of a quantised one.
std::string_view bytes_of(const Tensor& tensor);
/// "a, b, c, d, e and 7 more", for a warning. There is one name at least.
std::string first_few(const std::vector<std::string>& names);
/// "; it is a zip archive..." for the kinds of file that are often given by mistake, or nothing.
std::string_view mistaken_format(std::string_view bytes);

}  // namespace andon::runtime
