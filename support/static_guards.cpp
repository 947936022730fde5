// The compiler brackets the initialisation of each function-local static with calls of these
// functions. Unlike the C++ runtime's, they hold a ForkGate meanwhile. Otherwise a forked child
// could wait forever for the static, or for the lock under which glibc registers its destructor. So
// every initialiser must keep to a gate's rules. The library doesn't export these functions: they
// serve only its own statics, and those of the libraries that are linked into it.
#include <cxxabi.h>

#include <atomic>
#include <memory>

#include "support/fork_gate.hpp"

namespace andon::inline support {
namespace {

/// The eight zeroed bytes that the compiler keeps beside a static. The ABI fixes only the first,
/// which the compiler's own code tests before it calls here.
struct StaticGuard {
  std::atomic<bool> initialised;
  ForkGate gate;  // Constructed only for as long as an initialiser runs.
  ForkSafeMutex mutex;

  /// Whether this thread must run the initialiser, and then call `finish`.
  bool begin() {
    const ForkGate while_waiting;
    mutex.lock();
    if (initialised) {
      mutex.unlock();
      return false;
    }
    std::construct_at(&gate);
    return true;
  }

  void finish(bool succeeded) {
    const ForkGate until_unlocked;
    std::destroy_at(&gate);
    initialised = succeeded;
    mutex.unlock();
  }
};
static_assert(sizeof(StaticGuard) <= sizeof(abi::__guard));

StaticGuard& static_guard(abi::__guard* bytes) { return *reinterpret_cast<StaticGuard*>(bytes); }

}  // namespace
}  // namespace andon::inline support

// NOLINTBEGIN(*-reserved-identifier, readability-*, cert-dcl*): the ABI names these.
namespace __cxxabiv1 {

extern "C" int __cxa_guard_acquire(__guard* bytes) {
  return andon::static_guard(bytes).begin() ? 1 : 0;
}

extern "C" void __cxa_guard_release(__guard* bytes) noexcept {
  andon::static_guard(bytes).finish(true);
}

extern "C" void __cxa_guard_abort(__guard* bytes) noexcept {
  andon::static_guard(bytes).finish(false);
}

}  // namespace __cxxabiv1
// NOLINTEND(*-reserved-identifier, readability-*, cert-dcl*)
