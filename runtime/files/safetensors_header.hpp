// The JSON at the start of a .safetensors file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "andon/tensor.hpp"

namespace andon::runtime {

struct SafetensorsEntry {
  std::string name;
  std::string dtype;
  Dims shape;
  Dims offsets;  ///< The first byte and the one past the last, counted from the end of the header.
  /// For the blocks of a quantised tensor, what the file's metadata says that they are.
  std::string quantization;
};

/// Parses the header, and checks that each entry has a dtype, a shape and exactly two offsets, and
/// that no number is negative.
std::vector<SafetensorsEntry> parse_safetensors_header(std::string_view json);
std::string print_safetensors_header(const std::vector<SafetensorsEntry>& entries);

}  // namespace andon::runtime
