// GGUF files, in which llama.cpp keeps a model's weights and settings; see docs/quantisation.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "andon/tensor.hpp"

namespace andon {

/// A value of a GGUF file's metadata.
struct GgufValue {
  using Array = std::vector<GgufValue>;
  /// An integer of any width is an int64_t, unless only a uint64_t holds it. A string has the
  /// file's bytes, which should be UTF-8.
  std::variant<bool, std::int64_t, std::uint64_t, double, std::string, Array> value;

  // Each of these is an error for a value of another kind, but an integer is also a real.
  bool as_bool() const;
  std::int64_t as_integer() const;
  double as_real() const;
  const std::string& as_string() const;
  const Array& as_array() const;

  bool operator==(const GgufValue&) const = default;
};

struct GgufFile {
  std::string path;
  std::map<std::string, GgufValue, std::less<>> metadata;
  /// Shapes are in NumPy's order. Tensors of block formats are quantised; see quantize.hpp.
  TensorMap tensors;
  /// The tensors that were left out, each with the name of its format, which Andon lacks.
  std::map<std::string, std::string, std::less<>> unsupported;

  // Lookups whose errors say what is missing, and why.
  const GgufValue& value(std::string_view key) const;
  const Tensor& tensor(std::string_view name) const;
};

/// Maps the file into memory; the tensors keep it mapped, and nothing changes the file. Any part of
/// a split file, such as model-00001-of-00003.gguf, stands for all of them.
GgufFile load_gguf(const std::string& path);

}  // namespace andon
