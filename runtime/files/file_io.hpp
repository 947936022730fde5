// Whole files. Each failure is an Error that names the path: `input` for reading, `system` for
// writing.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace andon::runtime {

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
};
/// Maps a file, or reads a pipe to its end. Writes to the bytes stay in this process. A file of
/// more than `max_bytes` is a `limit` error.
FileBytes map_file(const std::string& path, std::int64_t max_bytes);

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

/// What the names of unfinished files start with.
inline constexpr std::string_view kTemporaryPrefix = ".andon-partial-";

// These report failure through errno, for the cache, whose faults are not errors.
/// As `write_file`, for `name` within the open `folder`.
bool write_file_at(int folder, const std::string& name, std::span<const std::string_view> parts,
                   unsigned mode);
/// Appends the rest of `file` to `bytes`, and stops once they number more than `max_bytes`.
bool read_all(int file, std::string& bytes, std::int64_t max_bytes);
/// errno in words, whatever the locale.
std::string last_error();

}  // namespace andon::runtime
