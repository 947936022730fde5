// Reads and writes whole files. Each failure is an Error that names the path. Its kind is `input`
// for a failed read, and `system` for a failed write.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace andon::inline support {

/// Writes a file beside `path` and renames it, so that a reader sees the old file or the whole new
/// one. A link at `path` is replaced, not followed.
void write_file(const std::string& path, std::span<const std::string_view> parts);
inline void write_file(const std::string& path, std::string_view bytes) {
  write_file(path, {&bytes, 1});
}

/// Creates a folder and those above it, unless they exist.
void make_directories(const std::string& path, unsigned mode = 0777);

struct FileBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` valid.
  bool is_mapped = false;             ///< Otherwise `bytes` are a copy.
};
/// Maps a file into memory, or reads a pipe to its end. The mapping is private, so writing to the
/// bytes does not change the file. A file of more than `max_bytes` is a `limit` error.
FileBytes map_file(const std::string& path, std::int64_t max_bytes);

/// Owns a file descriptor, and closes it without changing errno.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// A file's name starts with this while it is being written, until it is renamed into place.
inline constexpr std::string_view kTemporaryPrefix = ".andon-partial-";

// The next two functions return false and set errno instead of throwing, since the disk cache,
// which uses them, must not turn its failures into errors.
/// As `write_file`, for `name` within the open `folder`.
bool write_file_at(int folder, const std::string& name, std::span<const std::string_view> parts,
                   unsigned mode);
/// Appends the rest of `file` to `bytes`, and stops once they number more than `max_bytes`.
bool read_all(int file, std::string& bytes, std::int64_t max_bytes);
/// errno in words, whatever the locale.
std::string last_error();

}  // namespace andon::inline support
