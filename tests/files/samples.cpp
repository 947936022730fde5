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
