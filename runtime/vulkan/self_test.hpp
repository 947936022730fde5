// Known products that a driver's matrix paths must get right before kernels may use them.
#pragma once

#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// The device's Target, less each matrix path that fails, of which it warns. Verdicts are kept in
/// the disk cache for this driver.
Target tested_target(Device& device);

}  // namespace andon::runtime::vulkan
