#include "support/file_io.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <clocale>
#include <cstring>

#include "support/strings.hpp"

namespace andon::inline support {
namespace {

// A stream that can't be mapped, such as a pipe, is read into memory. It might never end, so its
// length is limited.
constexpr std::int64_t kMaxStreamBytes = std::int64_t{1} << 31;

bool write_all(int file, std::span<const std::string_view> parts) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest.remove_prefix(static_cast<std::size_t>(written));
    }
  }
  return true;
}

// Processes in different containers can share a folder and a process ID, so a name may be taken.
Descriptor create_temporary(int folder, unsigned mode, std::string& name) {
  static constinit std::atomic<std::int64_t> serial = 0;
  while (true) {
    name = cat(kTemporaryPrefix, getpid(), '-', serial++);
    Descriptor file(openat(folder, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file || errno != EEXIST) return file;
  }
}

void check_path(const std::string& path) {
  if (path.empty()) fail(ErrorKind::input, "a file's path is empty");
  if (const std::size_t zero = path.find('\0'); zero != std::string::npos) {
    fail(ErrorKind::input, path.substr(0, zero), ": the path goes on past a zero byte");
  }
}

bool write_path(const std::string& path, std::span<const std::string_view> parts) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // A device or a pipe is not ours to replace.
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return file && write_all(file.get(), parts);
  }
  const std::size_t name = path.rfind('/') + 1;
  const std::string parent = name == 0 ? "." : path.substr(0, name);
  const Descriptor folder(open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  return folder &&
         write_file_at(folder.get(), path.substr(name), parts, exists ? old.st_mode & 0777U : 0666);
}

}  // namespace

Descriptor::~Descriptor() {
  const int error = errno;
  if (number_ >= 0) close(number_);
  errno = error;
}

std::string last_error() {
  const int error = errno;
  const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  if (plain == nullptr) return cat("error ", error);
  std::string text = strerror_l(error, plain);
  freelocale(plain);
  return text;
}

bool write_file_at(int folder, const std::string& name, std::span<const std::string_view> parts,
                   unsigned mode) {
  std::string temporary;
  Descriptor file = create_temporary(folder, mode, temporary);
  if (!file) return false;
  // A network file system may report a full disk only at the close.
  if (write_all(file.get(), parts) && close(file.release()) == 0 &&
      renameat(folder, temporary.c_str(), folder, name.c_str()) == 0) {
    return true;
  }
  const int error = errno;
  unlinkat(folder, temporary.c_str(), 0);
  errno = error;
  return false;
}

void write_file(const std::string& path, std::span<const std::string_view> parts) {
  check_path(path);
  if (!write_path(path, parts)) fail(ErrorKind::system, path, ": can't write: ", last_error());
}

void make_directories(const std::string& path, unsigned mode) {
  check_path(path);
  std::size_t end = 0;
  while (end != std::string::npos) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), mode) == 0) continue;
    const std::string reason = last_error();
    struct stat status{};
    if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
      fail(ErrorKind::system, folder, ": can't create the folder: ", reason);
    }
  }
}

bool read_all(int file, std::string& bytes, std::int64_t max_bytes) {
  constexpr std::size_t kLeastRead = 1 << 14;
  constexpr std::size_t kMostRead = 1 << 20;
  while (std::cmp_less_equal(bytes.size(), max_bytes)) {
    const std::size_t before = bytes.size();
    bytes.resize(before + std::clamp(before, kLeastRead, kMostRead));
    const ssize_t count = read(file, &bytes[before], bytes.size() - before);
    bytes.resize(before + static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return false;
  }
  return true;
}

FileBytes map_file(const std::string& path, std::int64_t max_bytes) {
  check_path(path);
  const auto unreadable = [&] { fail(ErrorKind::input, path, ": can't read: ", last_error()); };
  const auto too_large = [&](std::int64_t limit) {
    fail(ErrorKind::limit, path, ": the file is larger than the limit of ", limit, " bytes");
  };
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) unreadable();
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    if (status.st_size > max_bytes) too_large(max_bytes);
    const auto size = static_cast<std::size_t>(status.st_size);
    void* start =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
    if (start != MAP_FAILED) {
      return {{static_cast<const char*>(start), size},
              std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); }),
              true};
    }
  }
  const std::int64_t limit = std::min(max_bytes, kMaxStreamBytes);
  auto bytes = std::make_shared<std::string>();
  if (!read_all(file.get(), *bytes, limit)) unreadable();
  if (std::cmp_greater(bytes->size(), limit)) too_large(limit);
  return {*bytes, bytes};
}

}  // namespace andon::inline support
