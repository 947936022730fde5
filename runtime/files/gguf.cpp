// A GGUF file: a header, padding, and the tensors' bytes. A split file is several of those, of
// which the first holds the metadata.
#include "andon/gguf.hpp"

#include <algorithm>

#include "runtime/files/gguf_tensors.hpp"
#include "runtime/files/tensor_files.hpp"
#include "support/log.hpp"

namespace andon {
namespace runtime {
namespace {

/// A part's file name has five digits for each number.
constexpr std::int64_t kMaxGgufParts = 99'999;

/// One file on the disk. Errors about it start with its path.
struct GgufPart {
  GgufPart(FileBytes bytes, std::string name) : file(std::move(bytes)), path(std::move(name)) {
    with_path([&] {
      header = parse_gguf_header(file.bytes);
      count = std::max<std::int64_t>(integer("split.count"), 1);
      if (count == 1) return;
      index = integer("split.no");
      total_tensors = integer("split.tensors.count");
      if (count > kMaxGgufParts) {
        fail(ErrorKind::limit, count, " parts are past the limit of ", kMaxGgufParts);
      }
      if (index >= count) refuse("key 'split.no' is ", index, ", and there are ", count, " parts");
    });
  }

  template <typename Body>
  void with_path(const Body& body) const {
    try {
      body();
    } catch (const Error& error) {
      fail(error.kind(), path, ": ", error.what());
    }
  }

  /// A key that is absent is 0.
  std::int64_t integer(std::string_view key) const {
    const auto found = header.metadata.find(key);
    if (found == header.metadata.end()) return 0;
    const auto* number = std::get_if<std::int64_t>(&found->second.value);
    if (number == nullptr || *number < 0)
      refuse("key '", key, "': it must be an integer from 0 up");
    return *number;
  }

  FileBytes file;
  std::string path;
  GgufHeader header;
  std::int64_t index = 0;
  std::int64_t count = 1;
  std::int64_t total_tensors = 0;
};

std::string part_suffix(std::int64_t index, std::int64_t count) {
  const auto five_digits = [](std::int64_t number) { return cat(100'000 + number).substr(1); };
  return cat('-', five_digits(index + 1), "-of-", five_digits(count), ".gguf");
}

/// All the parts of the file that `given` belongs to, in order.
std::vector<GgufPart> all_parts(GgufPart given) {
  std::vector<GgufPart> parts;
  const std::int64_t own = given.index;
  const std::int64_t count = given.count;
  const std::string suffix = part_suffix(own, count);
  if (count > 1 && !given.path.ends_with(suffix)) {
    fail(ErrorKind::input, given.path, ": it is part ", own + 1, " of ", count,
         ", so its name must end in ", suffix, " for the others to be found");
  }
  const std::string stem = given.path.substr(0, given.path.size() - suffix.size());
  for (std::int64_t index = 0; index < count; ++index) {
    if (index == own) continue;
    const std::string path = stem + part_suffix(index, count);
    const GgufPart& part = parts.emplace_back(map_file(path, INT64_MAX), path);
    if (part.index != index || part.count != count) {
      fail(ErrorKind::input, path, ": its metadata says that it is part ", part.index + 1, " of ",
           part.count);
    }
  }
  parts.insert(parts.begin() + own, std::move(given));
  return parts;
}

void warn_of_unsupported(const GgufFile& file) {
  std::map<std::string_view, std::vector<std::string>> by_format;
  for (const auto& [name, format] : file.unsupported) {
    by_format[format].push_back(cat('\'', name, '\''));
  }
  for (const auto& [format, names] : by_format) {
    log(LogLevel::warn, cat(file.path, ": left out, since Andon lacks the format ", format, ": ",
                            first_few(names)));
  }
}

}  // namespace

GgufFile read_gguf(const FileBytes& bytes, const std::string& path) {
  std::vector<GgufPart> parts = all_parts(GgufPart(bytes, path));
  GgufPart& first = parts.front();
  GgufFile file{.path = path};
  for (const GgufPart& part : parts) {
    part.with_path([&] { add_gguf_tensors(part.file, part.header, first.header.metadata, file); });
  }
  const std::int64_t found = std::ssize(file.tensors) + std::ssize(file.unsupported);
  if (first.total_tensors != 0 && found != first.total_tensors) {
    fail(ErrorKind::input, path, ": its parts hold ", found, " tensors, and should hold ",
         first.total_tensors, "; are they parts of one file?");
  }
  file.metadata = std::move(first.header.metadata);
  warn_of_unsupported(file);
  return file;
}

}  // namespace runtime

GgufFile load_gguf(const std::string& path) {
  return runtime::read_gguf(map_file(path, INT64_MAX), path);
}

}  // namespace andon
