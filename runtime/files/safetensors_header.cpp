#include "runtime/files/safetensors_header.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "support/limits.hpp"
#include "support/names.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

using Json = nlohmann::json;
constexpr std::string_view kMetadata = "__metadata__";
/// In the metadata, this and a tensor's name are the key of that entry's `quantization`.
constexpr std::string_view kQuantizationKey = "andon.quantization.";

// Collects the entries from the JSON parser's events, so that no tree is built for metadata or for
// a malformed header.
class Collector final : public Json::json_sax_t {
 public:
  std::vector<SafetensorsEntry> entries;
  std::map<std::string, std::string> quantizations;  ///< By their keys in the metadata.

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 1) other();
    return enter();
  }
  bool end_object() override {
    if (--depth_ == 1 && in_tensor_ && (seen_ != kAll || entries.back().offsets.size() != 2)) {
      damaged();
    }
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    if (depth_ != 2 || field_ == kDtype) other();
    return enter();
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) {
      in_tensor_ = text != kMetadata;
      field_ = kUnknown;
      seen_ = 0;
      if (in_tensor_) entries.push_back({.name = std::move(text)});
    } else if (depth_ == 2 && in_tensor_) {
      field_ = field_named(text);
      if ((seen_ & field_) != 0) damaged();
      seen_ |= field_;
    } else if (depth_ == 2) {
      metadata_key_ = std::move(text);
    }
    return true;
  }

  bool string(std::string& text) override {
    if (!in_tensor_ && depth_ == 2 && metadata_key_.starts_with(kQuantizationKey)) {
      quantizations[metadata_key_] = text;
    }
    if (field_ != kDtype) return other();
    entries.back().dtype = std::move(text);
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ != 3 || field_ == kUnknown || !std::in_range<std::int64_t>(value)) return other();
    Dims& list = field_ == kShape ? entries.back().shape : entries.back().offsets;
    if (list.size() == kMaxRank) {
      if (field_ != kShape) damaged();
      fail(ErrorKind::limit, "tensor '", entries.back().name, "': the rank is past the limit of ",
           kMaxRank);
    }
    list.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool null() override { return other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(std::int64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(Json::binary_t& /*value*/) override { return other(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail(ErrorKind::input, "the header is damaged: it is not JSON, at byte ", position);
  }

 private:
  enum Field : std::uint8_t { kUnknown = 0, kDtype = 1, kShape = 2, kOffsets = 4, kAll = 7 };

  static Field field_named(std::string_view key) {
    if (key == "dtype") return kDtype;
    if (key == "shape") return kShape;
    return key == "data_offsets" ? kOffsets : kUnknown;
  }

  bool enter() {
    if (++depth_ > kMaxNesting) {
      fail(ErrorKind::limit, "the header nests past the limit of ", kMaxNesting);
    }
    return true;
  }

  // A value that we have no use for, which only metadata and unknown fields may hold.
  bool other() const {
    if (depth_ == 0) fail(ErrorKind::input, "the header is damaged: it is not a JSON object");
    if (in_tensor_ && (depth_ == 1 || field_ != kUnknown)) damaged();
    return true;
  }

  [[noreturn]] void damaged() const {
    fail(ErrorKind::input, "tensor '", entries.back().name,
         "': expected a 'dtype', a 'shape' and two 'data_offsets', as integers from 0 up");
  }

  int depth_ = 0;
  bool in_tensor_ = false;
  Field field_ = kUnknown;
  unsigned seen_ = 0;
  std::string metadata_key_;
};

std::string json_name(const std::string& name) {
  try {
    return Json(name).dump();
  } catch (const Json::type_error&) {
    fail(ErrorKind::input, "the name ", in_quotes(name), " is not UTF-8");
  }
}

}  // namespace

std::vector<SafetensorsEntry> parse_safetensors_header(std::string_view json) {
  Collector collector;
  Json::sax_parse(json, &collector);
  for (SafetensorsEntry& entry : collector.entries) {
    const auto found = collector.quantizations.find(cat(kQuantizationKey, entry.name));
    if (found != collector.quantizations.end()) entry.quantization = found->second;
  }
  return std::move(collector.entries);
}

std::string print_safetensors_header(const std::vector<SafetensorsEntry>& entries) {
  std::string text = "{";
  std::string metadata;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.name == kMetadata) fail(ErrorKind::input, "no tensor can be named ", kMetadata);
    text += cat(text.size() > 1 ? "," : "", json_name(entry.name), R"(:{"dtype":")", entry.dtype,
                R"(","shape":)", entry.shape, R"(,"data_offsets":)", entry.offsets, '}');
    if (entry.quantization.empty()) continue;
    metadata += cat(metadata.empty() ? "" : ",", json_name(cat(kQuantizationKey, entry.name)), ':',
                    json_name(entry.quantization));
  }
  if (!metadata.empty()) text += cat(",\"", kMetadata, "\":{", metadata, '}');
  return text += '}';
}

}  // namespace andon::runtime
