#include "runtime/vulkan/hardware/statistics.hpp"

#include <string_view>

#include "support/strings.hpp"

namespace andon::runtime::vulkan {

bool driver_reports_spills(VkDriverId driver) {
  return driver == VK_DRIVER_ID_MESA_RADV || driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA;
}

ShaderStatistics read_statistics(const Driver& driver, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                         .pipeline = pipeline};
  const auto figures = enumerate<VkPipelineExecutableStatisticKHR>(
      [&](std::uint32_t* count, auto items) {
        driver.vkGetPipelineExecutableStatisticsKHR(driver.device, &info, count, items);
      },
      {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  ShaderStatistics statistics;
  for (const VkPipelineExecutableStatisticKHR& figure : figures) {
    if (figure.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR &&
        figure.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR) {
      continue;
    }
    const std::string_view name(figure.name);
    statistics.text += cat("; ", name, ' ', figure.value.i64);
    // Each driver has its own names. AMD's scalar registers spill to vector ones, which is cheap.
    if (name == "Spill Count" || name == "Spilled VGPRs") statistics.spills += figure.value.i64;
    // An array that the compiler keeps in memory is as bad, and AMD's doesn't count it as a spill.
    if (name == "Scratch size" && figure.value.i64 > 0) ++statistics.spills;
    if (name == "Max live registers" || name == "VGPRs" || name == "Register Count") {
      statistics.registers = figure.value.i64;
    }
  }
  return statistics;
}

}  // namespace andon::runtime::vulkan
