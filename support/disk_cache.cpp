// An entry's file name is a hash of the build ID and the key. The file holds the stored bytes,
// followed by a checksum of those bytes and that name.
#include "support/disk_cache.hpp"

#include <link.h>

#include <array>
#include <cstring>
#include <span>

#include "andon/cache.hpp"
#include "support/cache_folder.hpp"
#include "support/digest.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon {
inline namespace support {
namespace {

using Segment = ElfW(Phdr);

std::string_view find_build_id(std::string_view notes, std::size_t alignment) {
  const auto padded = [alignment](std::size_t n) { return (n + alignment - 1) & ~(alignment - 1); };
  ElfW(Nhdr) note{};
  while (notes.size() >= sizeof note) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t content = padded(sizeof note + note.n_namesz);
    const std::size_t end = padded(content + note.n_descsz);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU")) {
      return notes.substr(content, note.n_descsz);
    }
    notes.remove_prefix(end);
  }
  return {};
}

int visit_loaded_object(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const auto here = reinterpret_cast<std::uintptr_t>(&visit_loaded_object);
  bool ours = false;
  std::string_view id;
  for (const Segment& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    ours |= segment.p_type == PT_LOAD && here - start < segment.p_memsz;
  }
  if (!ours) return 0;
  for (const Segment& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    id = find_build_id({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  *static_cast<std::string_view*>(result) = id;
  return 1;
}

// The linker's hash of this library, LLVM and the shaders included.
std::string_view build_id() {
  static const std::string_view id = [] {
    std::string_view found;
    dl_iterate_phdr(visit_loaded_object, &found);
    return found;
  }();
  return id;
}

std::string entry_name(std::string_view key) {
  return cat(digest(build_id(), key), CacheFolder::kSuffix);
}

}  // namespace

std::optional<std::string> cache_load(std::string_view key) {
  if (build_id().empty()) return {};
  const std::string name = entry_name(key);
  std::optional<std::string> entry = CacheFolder(CacheFolder::Missing::leave).read(name);
  if (!entry) return {};
  if (entry->size() >= kDigestDigits) {
    const std::size_t size = entry->size() - kDigestDigits;
    if (entry->ends_with(digest(name, {entry->data(), size}))) {
      entry->resize(size);
      return entry;
    }
  }
  log(LogLevel::info, cat("the cache entry ", name, " is damaged, and will be rebuilt"));
  return {};
}

void cache_store(std::string_view key, std::string_view bytes) {
  if (build_id().empty()) return;
  const std::string name = entry_name(key);
  const std::string checksum = digest(name, bytes);
  const std::array<std::string_view, 2> parts{bytes, checksum};
  CacheFolder(CacheFolder::Missing::create).write(name, parts);
}

}  // namespace support

CacheInfo cache_info() {
  CacheInfo info = CacheFolder(CacheFolder::Missing::leave).info();
  if (build_id().empty()) info.unusable = "the library was linked without a build ID";
  return info;
}

void clear_cache() { CacheFolder(CacheFolder::Missing::leave).clear(); }

}  // namespace andon
