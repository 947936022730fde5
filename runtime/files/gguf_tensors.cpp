#include "runtime/files/gguf_tensors.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "runtime/files/tensor_files.hpp"
#include "runtime/quantized.hpp"
#include "support/checked.hpp"
#include "support/log.hpp"

namespace andon::runtime {
namespace {

/// A type of tensor that GGUF defines. Andon reads it if its name is that of a dtype or of a block
/// format. The sizes serve to check a file's layout even where it doesn't.
struct GgufType {
  std::uint32_t number;
  std::string_view name;
  int block_size;
  int block_bytes;
};

constexpr auto kGgufTypes = std::to_array<GgufType>({
    {0, "f32", 1, 4},         {1, "f16", 1, 2},         {2, "q4_0", 32, 18},
    {3, "q4_1", 32, 20},      {6, "q5_0", 32, 22},      {7, "q5_1", 32, 24},
    {8, "q8_0", 32, 34},      {9, "q8_1", 32, 36},      {10, "q2_k", 256, 84},
    {11, "q3_k", 256, 110},   {12, "q4_k", 256, 144},   {13, "q5_k", 256, 176},
    {14, "q6_k", 256, 210},   {15, "q8_k", 256, 292},   {16, "iq2_xxs", 256, 66},
    {17, "iq2_xs", 256, 74},  {18, "iq3_xxs", 256, 98}, {19, "iq1_s", 256, 50},
    {20, "iq4_nl", 32, 18},   {21, "iq3_s", 256, 110},  {22, "iq2_s", 256, 82},
    {23, "iq4_xs", 256, 136}, {24, "i8", 1, 1},         {25, "i16", 1, 2},
    {26, "i32", 1, 4},        {27, "i64", 1, 8},        {28, "f64", 1, 8},
    {29, "iq1_m", 256, 56},   {30, "bf16", 1, 2},       {34, "tq1_0", 256, 54},
    {35, "tq2_0", 256, 66},   {39, "mxfp4", 32, 17},    {40, "nvfp4", 64, 36},
    {41, "q1_0", 128, 18},
});

constexpr std::int64_t kGgufDefaultAlignment = 32;

/// A tensor with its place in the data.
struct GgufExtent {
  const GgufEntry* entry;
  const GgufType* type;  ///< Null for a type that is newer than our table, whose size is unknown.
  std::int64_t bytes;

  std::int64_t begin() const { return entry->offset; }
  std::int64_t end() const { return checked_add(entry->offset, bytes); }
};

template <typename Body>
void for_gguf_tensor(const GgufEntry& entry, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    fail(error.kind(), "tensor '", entry.name, "': ", error.what());
  }
}

GgufExtent extent_of(const GgufEntry& entry) {
  const auto* type = std::ranges::find(kGgufTypes, entry.type, &GgufType::number);
  if (type == kGgufTypes.end()) return {&entry, nullptr, 0};
  Dims blocks = entry.shape.empty() ? Dims{1} : entry.shape;
  if (blocks.back() % type->block_size != 0) {
    refuse(type->name, " has blocks of ", type->block_size,
           " elements, which don't divide the last axis of ", entry.shape);
  }
  blocks.back() /= type->block_size;
  const GgufExtent extent{&entry, type, stored_bytes(blocks, type->block_bytes)};
  if (extent.begin() > INT64_MAX / 2) refuse("its offset, ", extent.begin(), ", is past any file");
  return extent;
}

std::optional<std::int64_t> stated_alignment(const decltype(GgufFile::metadata)& metadata) {
  const auto found = metadata.find("general.alignment");
  if (found == metadata.end()) return {};
  const auto* number = std::get_if<std::int64_t>(&found->second.value);
  if (number == nullptr || *number < 1 || *number > UINT32_MAX) {
    refuse("key 'general.alignment': it must be an integer from 1 to ", UINT32_MAX);
  }
  return *number;
}

/// Only the first part of a split file states its alignment. The `gguf` package pads the other
/// parts to that too, and llama.cpp pads them to the default. A part's length tells which it was.
std::int64_t inherited_alignment(std::int64_t first, std::int64_t header_bytes,
                                 std::int64_t data_bytes, std::int64_t file_bytes) {
  constexpr std::int64_t kDefault = kGgufDefaultAlignment;
  if (round_up(header_bytes, first) == round_up(header_bytes, kDefault) || data_bytes == 0) {
    return std::min(first, kDefault);
  }
  const auto fits = [&](std::int64_t alignment) {
    return round_up(header_bytes, alignment) + round_up(data_bytes, alignment) == file_bytes;
  };
  if (fits(first) != fits(kDefault)) return fits(first) ? first : kDefault;
  refuse("it states no alignment, and its length doesn't tell whether that is the first part's, ",
         first, ", or the default, ", kDefault, "; is the file cut short?");
}

/// `extents` are sorted by their offsets.
void check_extents(const std::vector<GgufExtent>& extents, std::int64_t alignment,
                   std::int64_t start, std::int64_t file_bytes) {
  const GgufExtent* before = nullptr;
  for (const GgufExtent& extent : extents) {
    for_gguf_tensor(*extent.entry, [&] {
      if (extent.begin() % alignment != 0) {
        refuse("its offset, ", extent.begin(), ", is not a multiple of the alignment, ", alignment);
      }
      if (extent.bytes == 0) return;
      if (start + extent.end() > file_bytes) {
        refuse("the file is cut short: the tensor ends at byte ", start + extent.end(),
               ", and there are ", file_bytes);
      }
      if (before != nullptr && extent.begin() < before->end()) {
        refuse("its bytes overlap those of '", before->entry->name, '\'');
      }
      before = &extent;
    });
  }
}

/// The result is not defined if Andon lacks the type.
Tensor gguf_tensor(const GgufType& type, const GgufEntry& entry, std::string_view bytes,
                   const FileBytes& file) {
  if (const std::optional<DType> dtype = parse_dtype(type.name)) {
    if (reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(*dtype) == 0) {
      return Tensor::wrap(bytes.data(), *dtype, entry.shape, {}, file.owner);
    }
    return convert_elements(bytes, StoredType::of(*dtype), *dtype, entry.shape).tensor;
  }
  if (type.name == "i16") {
    return convert_elements(bytes, {StoredType::Kind::signed_integer, 2}, i32, entry.shape).tensor;
  }
  if (type.name == "f64") {
    Converted narrowed = convert_elements(bytes, {.bytes = 8}, f32, entry.shape);
    if (narrowed.rounded) {
      log(LogLevel::warn, cat("the GGUF tensor '", entry.name, "' is rounded from f64 to f32"));
    }
    return std::move(narrowed.tensor);
  }
  ir::BlockFormatPtr format = ir::find_block_format(type.name);
  if (!format) return {};
  return wrap_blocks(std::as_bytes(std::span(bytes)), {std::move(format), file.is_mapped},
                     entry.shape, file.owner);
}

}  // namespace

void add_gguf_tensors(const FileBytes& file, const GgufHeader& header,
                      const decltype(GgufFile::metadata)& first_metadata, GgufFile& to) {
  std::vector<GgufExtent> extents;
  std::int64_t data_bytes = 0;
  for (const GgufEntry& entry : header.entries) {
    for_gguf_tensor(entry, [&] { extents.push_back(extent_of(entry)); });
    if (extents.back().bytes > 0) data_bytes = std::max(data_bytes, extents.back().end());
  }
  std::ranges::stable_sort(extents, {}, &GgufExtent::begin);

  const std::int64_t file_bytes = std::ssize(file.bytes);
  const std::optional<std::int64_t> own = stated_alignment(header.metadata);
  const std::int64_t alignment =
      own ? *own
          : inherited_alignment(stated_alignment(first_metadata).value_or(kGgufDefaultAlignment),
                                header.bytes, data_bytes, file_bytes);
  const std::int64_t start = round_up(header.bytes, alignment);
  check_extents(extents, alignment, start, file_bytes);

  for (const GgufExtent& extent : extents) {
    const GgufEntry& entry = *extent.entry;
    for_gguf_tensor(entry, [&] {
      if (to.tensors.contains(entry.name) || to.unsupported.contains(entry.name)) {
        refuse("it is listed twice");
      }
      if (extent.type == nullptr) {
        to.unsupported[entry.name] = cat("type ", entry.type);
        return;
      }
      const std::string_view bytes =
          file.bytes.substr(extent.bytes > 0 ? start + extent.begin() : 0, extent.bytes);
      if (Tensor tensor = gguf_tensor(*extent.type, entry, bytes, file); tensor.defined()) {
        to.tensors[entry.name] = std::move(tensor);
      } else {
        to.unsupported[entry.name] = extent.type->name;
      }
    });
  }
}

}  // namespace andon::runtime
