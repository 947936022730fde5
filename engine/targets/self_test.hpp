// The self-test of a Vulkan driver. Kernels use a cooperative-matrix feature only after it has
// computed a small product and a small attention correctly.
#pragma once

#include "andon/target.hpp"

namespace andon::engine {

/// Opens the Vulkan device of that number, and returns its Target without the cooperative-matrix
/// features that fail the test. Each failure logs a warning. The verdicts are kept in the disk
/// cache, for this device and driver.
Target tested_target(int device);

}  // namespace andon::engine
