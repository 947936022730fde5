// The cores that the process may use.
#pragma once

#include <sched.h>

#include <optional>

namespace andon::runtime {

/// The cores that the calling thread may run on. A thread that OpenMP has bound to one place counts
/// for all of OpenMP's places. Nothing is returned if the system won't say.
std::optional<cpu_set_t> process_cores();

/// Moves this thread to a core that it may use and that is not in `taken`, if there is one. Its
/// affinity is then as it was, so the system remains free to move it again.
void move_to_another_core(const cpu_set_t& taken);

}  // namespace andon::runtime
