// The cache's folder: where it is, whether it can be trusted, and how full it may get.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "andon/cache.hpp"
#include "support/file_io.hpp"

namespace andon::inline support {

/// The folder is opened once, and its owner and permissions are checked. Entries are then reached
/// only through that descriptor, so nobody can swap the folder for another. No lock is ever taken,
/// so a process that dies or forks blocks no other.
class CacheFolder {
 public:
  /// An entry's file name is a digest followed by this suffix.
  static constexpr std::string_view kSuffix = ".kernel";

  enum class Missing : std::uint8_t { create, leave };
  /// Opens the folder that the environment currently names. `missing` says whether to create it if
  /// it does not exist.
  explicit CacheFolder(Missing missing);

  std::optional<std::string> read(const std::string& name) const;
  /// Stores the concatenated `parts` as the entry `name`. If the folder is full, the least recently
  /// used entries are evicted first. A failure is only a warning.
  void write(const std::string& name, std::span<const std::string_view> parts) const;
  CacheInfo info() const;
  /// Removes our own files, and nothing else.
  void clear() const;

 private:
  void locate();
  void open_checked(Missing missing);
  bool make_room(std::int64_t bytes) const;
  std::int64_t evict_down_to(std::int64_t blocks) const;
  void warn_once(std::string_view reason) const;

  std::string path_;
  std::string home_;  // The home folder, if `path_` was derived from it.
  std::string unusable_;
  bool turned_off_ = false;
  std::int64_t max_bytes_ = 0;
  Descriptor folder_;
};

}  // namespace andon::inline support
