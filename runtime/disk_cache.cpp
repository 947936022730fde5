// An entry's name is the hash of the build and the key. It holds the bytes, then a checksum of them
// and of that name.
#include "runtime/disk_cache.hpp"

#include <link.h>

#include <array>
#include <cstring>
#include <span>

#include "andon/cache.hpp"
#include "ir/strings.hpp"
#include "runtime/counters.hpp"
#include "runtime/files/cache_folder.hpp"
#include "runtime/files/digest.hpp"
#include "runtime/log.hpp"

namespace andon {
namespace runtime {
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
  return ir::cat(digest(build_id(), key), CacheFolder::kSuffix);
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
  log(LogLevel::info, ir::cat("the cache entry ", name, " is damaged, and will be rebuilt"));
  return {};
}

void cache_store(std::string_view key, std::string_view bytes) {
  if (build_id().empty()) return;
  const std::string name = entry_name(key);
  const std::string checksum = digest(name, bytes);
  const std::array<std::string_view, 2> parts{bytes, checksum};
  CacheFolder(CacheFolder::Missing::create).write(name, parts);
}

std::string cached_kernel(std::string_view key, const std::function<std::string()>& compile) {
  if (std::optional<std::string> found = cache_load(key)) return *std::move(found);
  std::string code = compile();
  ++counters().kernels_compiled;
  cache_store(key, code);
  return code;
}

}  // namespace runtime

CacheInfo cache_info() {
  CacheInfo info = runtime::CacheFolder(runtime::CacheFolder::Missing::leave).info();
  if (runtime::build_id().empty()) info.unusable = "the library was linked without a build ID";
  return info;
}

void clear_cache() { runtime::CacheFolder(runtime::CacheFolder::Missing::leave).clear(); }

}  // namespace andon
