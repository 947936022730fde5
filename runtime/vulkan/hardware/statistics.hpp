// What a driver says of the code that it has compiled.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/vulkan/api.hpp"

namespace andon::runtime::vulkan {

struct ShaderStatistics {
  std::int64_t registers = 0;  ///< As the driver counts them; 0 if it doesn't say.
  std::int64_t spills = 0;     ///< To memory. It is 0 only if there is none.
  std::string text;            ///< Every figure, with its name.
};

/// Whether `read_statistics` knows how this driver reports spills.
bool driver_reports_spills(VkDriverId driver);

/// The pipeline must have been made to capture them.
ShaderStatistics read_statistics(const Driver& driver, VkPipeline pipeline);

}  // namespace andon::runtime::vulkan
