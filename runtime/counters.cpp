#include "runtime/counters.hpp"

#include "andon/executable.hpp"

namespace andon {

runtime::Counters& runtime::counters() {
  static constinit Counters counters;
  return counters;
}

Statistics statistics() {
  const runtime::Counters& counters = runtime::counters();
  return {.kernels_compiled = counters.kernels_compiled, .diagnoses = counters.diagnoses};
}

}  // namespace andon
