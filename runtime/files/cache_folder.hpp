// The cache's folder: where it is, whether it can be trusted, and how full it may get.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "andon/cache.hpp"
#include "runtime/files/file_io.hpp"

namespace andon::runtime {

/// Every access goes through the descriptor that was checked, so the folder can't be swapped for
/// another. No lock is ever taken, so a process that dies or forks holds nobody up.
class CacheFolder {
 public:
  /// An entry's name is a digest, and then this.
  static constexpr std::string_view kSuffix = ".kernel";

  enum class Missing : std::uint8_t { create, leave };
  /// Opens the folder that the environment names now.
  explicit CacheFolder(Missing missing);

  std::optional<std::string> read(const std::string& name) const;
  /// Evicts the entries that were used longest ago, when the folder is full.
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
  std::string home_;  // Set when `path_` lies in it.
  std::string unusable_;
  bool turned_off_ = false;
  std::int64_t max_bytes_ = 0;
  Descriptor folder_;
};

}  // namespace andon::runtime
