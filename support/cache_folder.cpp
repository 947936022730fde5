#include "support/cache_folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <memory>
#include <vector>

#include "support/checked.hpp"
#include "support/digest.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::inline support {
namespace {

constexpr std::int64_t kDefaultMaxBytes = std::int64_t{1} << 30;
constexpr std::int64_t kMaxEntryBytes = std::int64_t{1} << 28;
constexpr std::int64_t kBlockBytes = 4096;  // What a small file takes on most disks.
constexpr std::time_t kAbandonedSeconds = 3600;

// The ledger is a file whose length in bytes equals the number of blocks that the cache uses, so
// storing an entry need not list the folder. Appending to it is atomic, and needs no lock. Each
// eviction makes the count exact again.
constexpr const char* kLedger = "andon-usage";

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

// A count of bytes, with an optional K, M or G.
std::optional<std::int64_t> parse_bytes(const std::string& text) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const std::string_view unit = end;
  if (error != std::errc{} || count < 0) return {};
  if (unit.empty()) return count;
  const std::size_t power = std::string_view("KMG").find(unit);
  if (unit.size() != 1 || power == std::string_view::npos) return {};
  if (__builtin_mul_overflow(count, std::int64_t{1} << (10 * (power + 1)), &count)) return {};
  return count;
}

bool others_can_write(const struct stat& status) {
  return status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

struct File {
  std::string name;
  std::int64_t bytes = 0;
  std::pair<std::time_t, std::int64_t> used;
  bool finished = false;
};

bool is_entry(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigestDigits &&
         name.substr(kDigestDigits) == CacheFolder::kSuffix;
}

std::vector<File> list_our_files(int folder) {
  Descriptor again(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const auto close_listing = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(fdopendir(again.get()));
  std::vector<File> files;
  if (!listing) return files;
  again.release();
  while (const dirent* item = readdir(listing.get())) {
    std::string name = item->d_name;
    const bool finished = is_entry(name);
    struct stat status{};
    if ((finished || name.starts_with(kTemporaryPrefix)) &&
        fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      const std::pair used{status.st_mtim.tv_sec, std::int64_t{status.st_mtim.tv_nsec}};
      files.push_back({std::move(name), status.st_size, used, finished});
    }
  }
  return files;
}

}  // namespace

CacheFolder::CacheFolder(Missing missing) {
  locate();
  if (unusable_.empty()) open_checked(missing);
}

void CacheFolder::locate() {
  path_ = variable("ANDON_CACHE_DIR");
  if (path_ == "off") {
    path_.clear();
    turned_off_ = true;
    unusable_ = "ANDON_CACHE_DIR is 'off'";
    return;
  }
  if (path_.empty()) {
    if (const std::string base = variable("XDG_CACHE_HOME"); base.starts_with('/')) {
      path_ = base + "/andon";
    } else if (home_ = variable("HOME"); home_.starts_with('/')) {
      path_ = home_ + "/.cache/andon";
    } else {
      unusable_ = "HOME is not set; name a folder in ANDON_CACHE_DIR";
    }
  }
  const std::string size = variable("ANDON_CACHE_SIZE");
  if (const std::optional bytes = size.empty() ? kDefaultMaxBytes : parse_bytes(size)) {
    max_bytes_ = *bytes;
  } else {
    unusable_ = cat("ANDON_CACHE_SIZE is '", size, "', and should be like 500M or 2G");
  }
}

void CacheFolder::open_checked(Missing missing) {
  const auto open_folder = [&] { return open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); };
  Descriptor folder(open_folder());
  if (!folder && errno == ENOENT) {
    if (!home_.empty() && access(home_.c_str(), F_OK) != 0) {
      unusable_ = "HOME does not exist; name a folder in ANDON_CACHE_DIR";
      return;
    }
    if (missing == Missing::leave) return;
    try {
      make_directories(path_, 0700);
    } catch (const Error& error) {
      unusable_ = error.what();
      return;
    }
    folder = Descriptor(open_folder());
  }
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0) {
    unusable_ = cat(path_, ": ", last_error());
  } else if (status.st_uid != geteuid()) {
    unusable_ = cat(path_, " belongs to another user, and code from it can't be trusted");
  } else if (others_can_write(status)) {
    unusable_ = cat("others can write to ", path_,
                    ", so code from it can't be trusted; 'chmod 700' it to use it");
  } else {
    folder_ = std::move(folder);
  }
}

void CacheFolder::warn_once(std::string_view reason) const {
  static constinit std::atomic<std::size_t> last_warned = 0;
  const std::size_t folder = std::hash<std::string>{}(path_) | 1U;
  if (turned_off_ || last_warned.exchange(folder) == folder) return;
  log(LogLevel::warn, cat("compiled kernels will not be cached: ", reason));
}

std::optional<std::string> CacheFolder::read(const std::string& name) const {
  if (!folder_) return {};
  const Descriptor file(
      openat(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  // The file may date from a time when the folder was open to others.
  if (!file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      others_can_write(status) || status.st_size > kMaxEntryBytes) {
    return {};
  }
  std::string bytes;
  if (!read_all(file.get(), bytes, kMaxEntryBytes)) return {};
  // Eviction goes by modification time, since many file systems don't record access times.
  futimens(file.get(), nullptr);
  return bytes;
}

void CacheFolder::write(const std::string& name, std::span<const std::string_view> parts) const {
  if (!folder_) {
    warn_once(unusable_);
    return;
  }
  std::int64_t bytes = 0;
  for (const std::string_view part : parts) bytes += std::ssize(part);
  if (bytes > std::min(max_bytes_, kMaxEntryBytes)) return;
  // A write fails with ENOENT when another process clears the cache meanwhile.
  if ((!make_room(bytes) || !write_file_at(folder_.get(), name, parts, 0600)) && errno != ENOENT) {
    warn_once(cat(path_, ": can't write: ", last_error()));
  }
}

bool CacheFolder::make_room(std::int64_t bytes) const {
  const Descriptor ledger(
      openat(folder_.get(), kLedger,
             O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
  const std::int64_t blocks = ceil_div(bytes, kBlockBytes);
  const std::string marks(static_cast<std::size_t>(blocks), '\0');
  struct stat status{};
  if (!ledger || ::write(ledger.get(), marks.data(), marks.size()) < 0 ||
      fstat(ledger.get(), &status) != 0) {
    return false;
  }
  const std::int64_t max_blocks = max_bytes_ / kBlockBytes;
  const bool new_ledger = status.st_size == blocks;
  if (status.st_size <= max_blocks && !new_ledger) return true;
  // Evicting down to three quarters of the limit keeps the next listing of the folder far off.
  return ftruncate(ledger.get(), evict_down_to(max_blocks / 4 * 3 - blocks) + blocks) == 0;
}

std::int64_t CacheFolder::evict_down_to(std::int64_t blocks) const {
  std::vector<File> files = list_our_files(folder_.get());
  std::ranges::sort(files, {}, &File::used);
  std::int64_t in_use = 0;
  for (const File& file : files) in_use += ceil_div(file.bytes, kBlockBytes);
  const std::time_t abandoned = std::time(nullptr) - kAbandonedSeconds;
  for (const File& file : files) {
    if (in_use <= blocks && (file.finished || file.used.first > abandoned)) continue;
    unlinkat(folder_.get(), file.name.c_str(), 0);
    in_use -= ceil_div(file.bytes, kBlockBytes);
  }
  return in_use;
}

CacheInfo CacheFolder::info() const {
  CacheInfo info{.directory = path_, .unusable = unusable_, .max_bytes = max_bytes_};
  if (!folder_) return info;
  for (const File& file : list_our_files(folder_.get())) {
    info.entries += file.finished ? 1 : 0;
    info.bytes += file.bytes;
  }
  return info;
}

void CacheFolder::clear() const {
  if (!folder_) {
    if (unusable_.empty() || path_.empty() || access(path_.c_str(), F_OK) != 0) return;
    fail(ErrorKind::system, "the cache was not cleared: ", unusable_);
  }
  for (const File& file : list_our_files(folder_.get())) {
    if (unlinkat(folder_.get(), file.name.c_str(), 0) != 0 && errno != ENOENT) {
      fail(ErrorKind::system, path_, '/', file.name, ": can't remove: ", last_error());
    }
  }
  unlinkat(folder_.get(), kLedger, 0);
}

}  // namespace andon::inline support
