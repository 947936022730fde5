// Compiled code on disk. An entry belongs to this build of Andon, is checksummed, and is written
// atomically. No fault of the cache is ever an error: a damaged entry is a miss.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace andon::inline support {

/// The bytes that were stored under `key`, or nothing on a miss. A key may be any bytes, of any
/// length.
std::optional<std::string> cache_load(std::string_view key);
void cache_store(std::string_view key, std::string_view bytes);

}  // namespace andon::inline support
