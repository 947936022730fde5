// The start of a GGUF file: its version, its metadata, and the list of its tensors.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "andon/gguf.hpp"

namespace andon::runtime {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr std::int64_t kMaxGgufHeaderBytes = std::int64_t{1} << 30;
/// Each item of an array counts. The largest vocabularies take about a million and a half.
inline constexpr std::int64_t kMaxGgufValues = 10'000'000;
inline constexpr std::int64_t kMaxGgufTensors = 1'000'000;

struct GgufEntry {
  std::string name;
  Dims shape;  ///< In NumPy's order, which is the reverse of the file's.
  std::uint32_t type = 0;
  std::int64_t offset = 0;  ///< From the start of the data, which follows the header's padding.
};

struct GgufHeader {
  decltype(GgufFile::metadata) metadata;
  std::vector<GgufEntry> entries;
  std::int64_t bytes = 0;  ///< Without the padding.
};

/// Checks that keys are unique, that names are UTF-8, and that no size or offset is negative.
GgufHeader parse_gguf_header(std::string_view file);

}  // namespace andon::runtime
