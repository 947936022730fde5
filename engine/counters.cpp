#include "engine/counters.hpp"

#include "andon/executable.hpp"

namespace andon {

engine::Counters& engine::counters() {
  static constinit Counters counters;
  return counters;
}

Statistics statistics() {
  const engine::Counters& counters = engine::counters();
  return {.kernels_compiled = counters.kernels_compiled, .diagnoses = counters.diagnoses};
}

}  // namespace andon
