// The disk cache of compiled kernels. It is disposable: another build of Andon ignores it.
#pragma once

#include <cstdint>
#include <string>

namespace andon {

struct CacheInfo {
  std::string directory;
  std::string unusable;  ///< Why it is not in use; empty when it is.
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
  std::int64_t max_bytes = 0;
};

CacheInfo cache_info();
void clear_cache();

}  // namespace andon
