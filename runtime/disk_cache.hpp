// Compiled code on disk. An entry belongs to this build of Andon, is checksummed, and is written
// atomically. No fault of the cache is ever an error: a damaged entry is a miss.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace andon::runtime {

/// A key is any bytes, of any length.
std::optional<std::string> cache_load(std::string_view key);
void cache_store(std::string_view key, std::string_view bytes);

/// The kernel under `key`; or else what `compile` gives, which is stored and counted in
/// Statistics::kernels_compiled.
std::string cached_kernel(std::string_view key, const std::function<std::string()>& compile);

}  // namespace andon::runtime
