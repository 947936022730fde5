#pragma once

#include "andon/interrupt.hpp"

namespace andon::inline support {

/// Runs the check of this thread's InterruptScope, if there is one and it is due. Otherwise it
/// costs a few nanoseconds. The check is the host's code, which may throw anything and may call
/// Andon, so don't call this under a ForkGate, or under a lock that such a call would wait for.
void check_interrupt();

}  // namespace andon::inline support
