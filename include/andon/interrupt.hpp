// Stopping a long compile or call.
#pragma once

#include <cstdint>
#include <functional>

namespace andon {

/// While one exists, the compiles and calls on its thread run `check` between kernels, about twenty
/// times a second. To stop the work, `check` throws, and the caller gets that exception. The
/// executable stays usable, but the call's outputs may be partly written.
///
/// Only a thread's innermost scope counts, and an empty `check` never interrupts.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend struct InterruptAccess;
  std::function<void()> check_;
  InterruptScope* outer_;
  std::int64_t due_;
};

}  // namespace andon
