#include "tests/files/samples.hpp"

#include <cstdint>
#include <filesystem>

#include "andon/log.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"

namespace andon::test {

std::string npy_with_header(std::string_view dict, std::string_view data, int version) {
  const auto length = static_cast<std::uint32_t>(dict.size() + 1);
  return cat("\x93NUMPY", static_cast<char>(version), '\0',
             raw({length}).substr(0, version == 1 ? 2 : 4), dict, '\n', data);
}

std::string npy(std::string_view descr, std::string_view shape, std::string_view data,
                bool fortran_order) {
  return npy_with_header(cat("{'descr': '", descr, "', 'fortran_order': ",
                             fortran_order ? "True" : "False", ", 'shape': ", shape, ", }"),
                         data);
}

std::string safetensors(std::string_view json, std::string_view data) {
  return cat(raw<std::uint64_t>({json.size()}), json, data);
}

std::string gguf_string(std::string_view text) {
  return raw<std::uint64_t>({text.size()}).append(text);
}

std::string gguf_key(std::string_view name, std::uint32_t type, std::string_view value) {
  return (gguf_string(name) + raw({type})).append(value);
}

std::string gguf_entry(std::string_view name, const std::vector<std::int64_t>& shape,
                       std::uint32_t type, std::int64_t offset) {
  std::string bytes = gguf_string(name) + raw({static_cast<std::uint32_t>(shape.size())});
  for (std::size_t axis = shape.size(); axis-- > 0;) bytes += raw({shape[axis]});
  return bytes + raw({type}) + raw({offset});
}

std::string gguf(const std::vector<std::string>& keys, const std::vector<std::string>& entries,
                 std::string_view data) {
  std::string bytes =
      "GGUF" + raw<std::uint32_t>({3}) + raw<std::uint64_t>({entries.size(), keys.size()});
  for (const std::string& key : keys) bytes += key;
  for (const std::string& entry : entries) bytes += entry;
  bytes.resize((bytes.size() + 31) / 32 * 32);
  return bytes.append(data);
}

std::string varied_gguf() {
  const std::string two_strings =
      raw<std::uint32_t>({8}) + raw<std::uint64_t>({2}) + gguf_string("a") + gguf_string("");
  return gguf({gguf_key("general.alignment", 4, raw<std::uint32_t>({32})),
               gguf_key("words", 9, two_strings), gguf_key("real", 6, raw({0.5F}))},
              {gguf_entry("plain", {2, 3}, 0, 0), gguf_entry("q4_0", {3, 32}, 2, 32),
               gguf_entry("rare", {32}, 20, 96), gguf_entry("q6_k", {1, 256}, 14, 128)},
              std::string(128 + 210, '\x21'));
}

std::string contents(const std::string& path) {
  return std::string(map_file(path, INT64_MAX).bytes);
}

std::vector<std::string> listing(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    paths.push_back(entry.path());
  std::ranges::sort(paths);
  return paths;
}

WithFiles::WithFiles() {
  set_log_sink([this](LogLevel level, std::string_view message) {
    if (level == LogLevel::warn) warnings.emplace_back(message);
  });
}

WithFiles::~WithFiles() { set_log_sink({}); }

std::string WithFiles::put(std::string_view name, std::string_view bytes) const {
  write_file(path(name), bytes);
  return path(name);
}

}  // namespace andon::test
