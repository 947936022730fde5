// Python's signal handlers, run during a long compile or call.
#include <sys/syscall.h>
#include <unistd.h>

#include "binding.hpp"

namespace andon::python {

void run_signal_handlers() {
  // Python runs handlers only on the main thread, so no other need wait for the GIL.
  if (syscall(SYS_gettid) != getpid()) return;
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace andon::python
