#include "runtime/files/gguf_header.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/files/tensor_files.hpp"
#include "support/limits.hpp"
#include "support/names.hpp"

namespace andon::runtime {
namespace {

/// The types of metadata, by their numbers in the file.
enum class GgufValueType : std::uint8_t {
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  float32,
  boolean,
  string,
  array,
  uint64,
  int64,
  float64,
};

class GgufHeaderParser {
 public:
  explicit GgufHeaderParser(std::string_view file) : file_(file) {}

  GgufHeader parse() {
    check_signature();
    const auto tensors = take<std::uint64_t>();
    const auto keys = take<std::uint64_t>();
    if (tensors > kMaxGgufTensors) {
      fail(ErrorKind::limit, std::to_string(tensors), " tensors are past the limit of ",
           kMaxGgufTensors);
    }
    count_values(keys);
    GgufHeader header;
    for (std::uint64_t i = 0; i < keys; ++i) {
      take_named("key", i, [&](const std::string& key) {
        GgufValue value = take_value(take_type(), 0);
        if (!header.metadata.emplace(key, std::move(value)).second) refuse("it is listed twice");
      });
    }
    for (std::uint64_t i = 0; i < tensors; ++i) {
      take_named("tensor", i,
                 [&](const std::string& name) { header.entries.push_back(take_entry(name)); });
    }
    header.bytes = static_cast<std::int64_t>(position_);
    return header;
  }

 private:
  void check_signature() {
    if (!file_.starts_with(kGgufMagic)) refuse("not a GGUF file", mistaken_format(file_));
    take_bytes(kGgufMagic.size());
    const auto version = take<std::uint32_t>();
    const auto is_read = [](std::uint32_t number) { return number == 2 || number == 3; };
    if (is_read(__builtin_bswap32(version))) {
      refuse("it is big-endian, and Andon reads little-endian GGUF files");
    }
    if (!is_read(version)) {
      refuse("it is of GGUF version ", version, ", and Andon reads versions 2 and 3");
    }
  }

  /// Reads a name and then what it names, and puts that name in front of any error.
  template <typename TakeRest>
  void take_named(std::string_view kind, std::uint64_t number, const TakeRest& take_rest) {
    std::string place = cat(kind, " number ", number + 1);
    try {
      const std::string name(take_string());
      for (std::string_view rest = name; !rest.empty();) {
        const std::size_t length = first_code_point(rest).length;
        if (length == 0 || rest[0] == '\0') refuse("its name is not UTF-8 text");
        rest.remove_prefix(length);
      }
      place = cat(kind, " '", name, '\'');
      take_rest(name);
    } catch (const Error& error) {
      fail(error.kind(), place, ": ", error.what());
    }
  }

  GgufEntry take_entry(const std::string& name) {
    const auto rank = take<std::uint32_t>();
    if (rank > kMaxRank) {
      fail(ErrorKind::limit, "a rank of ", rank, " is past the limit of ", kMaxRank);
    }
    GgufEntry entry{.name = name, .shape = Dims(rank)};
    for (std::size_t axis = rank; axis-- > 0;) entry.shape[axis] = take_count("a size");
    entry.type = take<std::uint32_t>();
    entry.offset = take_count("its offset");
    return entry;
  }

  GgufValueType take_type() {
    const auto number = take<std::uint32_t>();
    if (number > static_cast<std::uint32_t>(GgufValueType::float64)) {
      refuse("its type is ", number, ", which GGUF doesn't have");
    }
    return static_cast<GgufValueType>(number);
  }

  GgufValue take_value(GgufValueType type, int depth) {
    switch (type) {
      case GgufValueType::uint8: return take_integer<std::uint8_t>();
      case GgufValueType::int8: return take_integer<std::int8_t>();
      case GgufValueType::uint16: return take_integer<std::uint16_t>();
      case GgufValueType::int16: return take_integer<std::int16_t>();
      case GgufValueType::uint32: return take_integer<std::uint32_t>();
      case GgufValueType::int32: return take_integer<std::int32_t>();
      case GgufValueType::uint64: return take_integer<std::uint64_t>();
      case GgufValueType::int64: return take_integer<std::int64_t>();
      case GgufValueType::float32: return {double{take<float>()}};
      case GgufValueType::float64: return {take<double>()};
      case GgufValueType::boolean: return {take_bool()};
      case GgufValueType::string: return {std::string(take_string())};
      case GgufValueType::array: return {take_array(depth + 1)};
    }
    unhandled_enumerator();
  }

  GgufValue::Array take_array(int depth) {
    if (depth > kMaxNesting) {
      fail(ErrorKind::limit, "its arrays nest past the limit of ", kMaxNesting);
    }
    const GgufValueType type = take_type();
    const auto count = take<std::uint64_t>();
    // Each item takes a byte at least, so a damaged count reserves little memory.
    check_remaining(count);
    count_values(count);
    GgufValue::Array items;
    items.reserve(count);
    while (items.size() < count) items.push_back(take_value(type, depth));
    return items;
  }

  template <typename T>
  GgufValue take_integer() {
    const T number = take<T>();
    if (std::in_range<std::int64_t>(number)) return {static_cast<std::int64_t>(number)};
    return {static_cast<std::uint64_t>(number)};
  }

  bool take_bool() {
    const auto byte = take<std::uint8_t>();
    if (byte > 1) refuse("a bool is ", byte, ", and must be 0 or 1");
    return byte == 1;
  }

  std::int64_t take_count(std::string_view what) {
    const auto count = take<std::int64_t>();
    if (count < 0) refuse(what, " is negative: ", count);
    return count;
  }

  std::string_view take_string() { return take_bytes(take<std::uint64_t>()); }

  template <typename T>
  T take() {
    T number;
    std::memcpy(&number, take_bytes(sizeof number).data(), sizeof number);
    return number;
  }

  std::string_view take_bytes(std::uint64_t count) {
    check_remaining(count);
    return file_.substr(std::exchange(position_, position_ + count), count);
  }

  void check_remaining(std::uint64_t count) const {
    if (count > file_.size() - position_) {
      refuse("the file is cut short or damaged: at byte ", position_, " its header needs ",
             std::to_string(count), " more, and there are ", file_.size() - position_);
    }
    if (position_ + count > kMaxGgufHeaderBytes) {
      fail(ErrorKind::limit, "the header is past the limit of ", kMaxGgufHeaderBytes, " bytes");
    }
  }

  void count_values(std::uint64_t count) {
    if (count > kMaxGgufValues - values_) {
      fail(ErrorKind::limit, "the metadata is past the limit of ", kMaxGgufValues, " values");
    }
    values_ += count;
  }

  std::string_view file_;
  std::size_t position_ = 0;
  std::uint64_t values_ = 0;
};

}  // namespace

GgufHeader parse_gguf_header(std::string_view file) { return GgufHeaderParser(file).parse(); }

}  // namespace andon::runtime
