// A sharded checkpoint's index: a JSON object whose "weight_map" gives, for each tensor's name, the
// .safetensors file that holds it.
#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/files/tensor_files.hpp"
#include "support/limits.hpp"
#include "support/names.hpp"

namespace andon::runtime {
namespace {

/// Collects the weight map from the JSON parser's events, since a tree would hide a name that is
/// listed twice.
class WeightMap final : public nlohmann::json::json_sax_t {
 public:
  std::map<std::string, std::string> shard_of;
  bool found = false;

  bool key(std::string& name) override {
    if (depth_ == 1) in_map_ = name == "weight_map";
    tensor_ = name;
    return true;
  }
  bool string(std::string& shard) override {
    if (!in_map_ || depth_ != 2) return other();
    const auto [entry, added] = shard_of.emplace(tensor_, shard);
    if (!added && entry->second != shard) {
      refuse("tensor ", in_quotes(tensor_), " is listed in both ", in_quotes(entry->second),
             " and ", in_quotes(shard));
    }
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    if (in_map_ && depth_ == 1) {
      found = true;
    } else {
      other();
    }
    return enter();
  }
  bool start_array(std::size_t /*size*/) override { return other() && enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool null() override { return other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(std::int64_t /*value*/) override { return other(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(binary_t& /*value*/) override { return other(); }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    refuse("the index is not valid JSON, at byte ", position);
  }

 private:
  bool enter() {
    if (++depth_ > kMaxNesting) {
      fail(ErrorKind::limit, "the index nests past the limit of ", kMaxNesting, " levels");
    }
    return true;
  }
  bool leave() {
    --depth_;
    return true;
  }
  /// A value that isn't a shard's name, which is allowed anywhere but in the weight map.
  bool other() const {
    if (!in_map_) return true;
    if (depth_ == 1) refuse("'weight_map' must be an object from tensors' names to files' names");
    refuse("tensor ", in_quotes(tensor_), ": its shard must be a file's name, as a string");
  }

  int depth_ = 0;
  bool in_map_ = false;
  std::string tensor_;
};

/// Only the name is judged, and not where links lead: in Hugging Face's cache, each shard is a link
/// to a file in another folder.
void check_shard_name(const std::string& name) {
  const std::filesystem::path path(name);
  if (name.empty() || name.find('\0') != std::string::npos) {
    refuse("the shard ", in_quotes(name), " is not a file's name");
  }
  if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0) {
    refuse("the shard ", in_quotes(name), " must be named from the index's folder, with no '..'");
  }
}

/// The names of the tensors in each shard.
std::map<std::string, std::vector<std::string>> parse_index(std::string_view text) {
  if (std::ssize(text) > kMaxSafetensorsHeaderBytes) {
    fail(ErrorKind::limit, "the index is past the limit of ", kMaxSafetensorsHeaderBytes, " bytes");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("the index is UTF-16, and must be UTF-8");
  }
  if (const std::string_view remark = mistaken_format(text); !remark.empty()) {
    refuse("not a checkpoint's index", remark);
  }
  WeightMap map;
  nlohmann::json::sax_parse(text, &map);
  if (!map.found) refuse("it is JSON, but has no 'weight_map', as a checkpoint's index does");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, shard] : map.shard_of) shards[shard].push_back(tensor);
  for (const auto& entry : shards) check_shard_name(entry.first);
  return shards;
}

}  // namespace

bool is_safetensors_index(std::string_view bytes, std::string_view path) {
  // A .safetensors file starts with a length, whose high bytes are zero. JSON in UTF-8 has none.
  constexpr std::string_view kHighBytes("\0\0\0\0", 4);
  if (bytes.size() >= 8 && bytes.substr(4, 4) == kHighBytes) return false;
  const std::size_t first = bytes.find_first_not_of(" \t\r\n");
  return path.ends_with(".json") || (first != std::string_view::npos && bytes[first] == '{');
}

TensorMap read_safetensors_index(std::string_view text, const std::string& path) {
  try {
    TensorMap tensors;
    for (const auto& [shard, names] : parse_index(text)) {
      const std::string shard_path = std::filesystem::path(path).parent_path() / shard;
      std::set<std::string> left_out;
      TensorMap held = read_safetensors(map_file(shard_path, INT64_MAX), shard_path, &left_out);
      for (const std::string& name : names) {
        if (left_out.contains(name)) continue;
        auto tensor = held.extract(name);
        if (!tensor) refuse("tensor ", in_quotes(name), " is not in its shard ", in_quotes(shard));
        tensors.insert(std::move(tensor));
      }
    }
    return tensors;
  } catch (const Error& error) {
    fail(error.kind(), path, ": ", error.what());
  }
}

}  // namespace andon::runtime
