#pragma once

#include <atomic>
#include <cstdint>

namespace andon::engine {

/// The process-wide counts that `andon::statistics` reports.
struct Counters {
  std::atomic<std::int64_t> kernels_compiled{0};
  std::atomic<std::int64_t> diagnoses{0};
};
Counters& counters();

}  // namespace andon::engine
