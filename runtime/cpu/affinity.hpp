// The cores that the process may use.
#pragma once

#include <sched.h>

#include <optional>

namespace andon::runtime {

/// The cores that the main thread or the calling thread may run on. A thread that OpenMP has bound
/// to one place counts for all of OpenMP's places. Nothing is returned if the system won't say.
std::optional<cpu_set_t> process_cores();

}  // namespace andon::runtime
