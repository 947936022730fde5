#include "ir/types/block_format.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "ir/types/number.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

/// A function's static, so that it exists before the first registration of any file runs.
std::vector<BlockFormatPtr>& registered_formats() {
  static std::vector<BlockFormatPtr> formats;
  return formats;
}

template <typename T>
T element_at(const std::uint8_t* array, std::int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

int bytes_of(FieldType type) {
  switch (type) {
    case FieldType::u8:
    case FieldType::i8: return 1;
    case FieldType::f16: return 2;
    case FieldType::f32: return 4;
  }
  unhandled_enumerator();
}

FormatRegistration::FormatRegistration(BlockFormat format) {
  std::vector<BlockFormatPtr>& formats = registered_formats();
  const auto place = std::ranges::lower_bound(formats, format.name, {}, &BlockFormat::name);
  formats.insert(place, std::make_shared<const BlockFormat>(std::move(format)));
}

const std::vector<BlockFormatPtr>& block_formats() { return registered_formats(); }

BlockFormatPtr find_block_format(std::string_view name) {
  const auto found = std::ranges::find(block_formats(), name, &BlockFormat::name);
  if (found != block_formats().end()) return *found;
  constexpr std::size_t kGroupAt = std::string_view("u4_g").size();
  if (name.size() <= kGroupAt) return nullptr;
  std::int64_t group = 0;
  std::from_chars(name.data() + kGroupAt, name.data() + name.size(), group);
  BlockFormatPtr format = integer_format(name[1] - '0', group);
  return format && format->name == name ? format : nullptr;
}

BlockReader::BlockReader(const BlockFormat& format, std::int64_t elements)
    : format_(format), blocks_(ceil_div(elements, format.block_size)) {
  const std::int64_t padded = round_up(blocks_ * format.block_size, 32);
  codes_.resize(padded);
  for (const BlockField& field : format.fields) {
    fields_.emplace_back(ceil_div(padded, field.group) * bytes_of(field.type));
  }
}

void BlockReader::read_row(const std::uint8_t* blocks) {
  UnpackedBlock to{codes_.data()};
  std::array<std::int64_t, kMostBlockFields> steps{};
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    to.fields[i] = fields_[i].data();
    steps[i] = format_.block_size / format_.fields[i].group * bytes_of(format_.fields[i].type);
  }
  for (std::int64_t block = 0; block < blocks_; ++block) {
    format_.unpack(format_, blocks + block * format_.block_bytes, to);
    to.codes += format_.block_size;
    for (std::size_t i = 0; i < fields_.size(); ++i) to.fields[i] += steps[i];
  }
}

float BlockReader::field_value(int field, std::int64_t element) const {
  const std::uint8_t* values = fields_[field].data();
  const std::int64_t index = element / format_.fields[field].group;
  switch (format_.fields[field].type) {
    case FieldType::u8: return values[index];
    case FieldType::i8: return element_at<std::int8_t>(values, index);
    case FieldType::f16: return from_f16(element_at<std::uint16_t>(values, index));
    case FieldType::f32: return element_at<float>(values, index);
  }
  unhandled_enumerator();
}

float BlockReader::product(const std::vector<int>& fields, std::int64_t element) const {
  float result = 1;
  for (const int field : fields) result *= field_value(field, element);
  return result;
}

void BlockReader::values(std::span<float> to) const {
  std::int64_t group = format_.block_size;
  for (const BlockField& field : format_.fields) group = std::gcd(group, field.group);
  for (std::int64_t first = 0; first < std::ssize(to); first += group) {
    const float scale = product(format_.scale, first);
    const float zero = format_.zero_field < 0 ? static_cast<float>(format_.zero)
                                              : field_value(format_.zero_field, first);
    const float bias = product(format_.bias, first) * (format_.subtracts_bias ? -1.0F : 1.0F);
    for (std::int64_t i = first; i < std::min(first + group, std::ssize(to)); ++i) {
      const float scaled = scale * (static_cast<float>(codes_[i]) - zero);
      to[i] = format_.bias.empty() ? scaled : scaled + bias;
    }
  }
}

}  // namespace andon::ir
