#include "runtime/vulkan/pipelines.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>

#include "ir/strings.hpp"
#include "runtime/backend.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/log.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Calls `job(i)` for each i below `count`, on this thread and on as many more as can help.
template <typename Job>
void in_parallel(std::size_t count, const Job& job) {
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t i = next++; i < count; i = next++) job(i);
  };
  std::vector<std::future<void>> helpers;  // Each joins its thread, also when an error unwinds.
  const std::size_t threads = std::min(count, static_cast<std::size_t>(default_thread_count()));
  try {
    while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  } catch (const std::system_error& error) {
    log(LogLevel::debug, ir::cat("building pipelines on fewer threads: ", error.what()));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

OwnedShaderModule create_module(const Driver& driver, const Spirv& spirv) {
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = spirv.size() * sizeof spirv[0],
                                      .pCode = spirv.data()};
  VkShaderModule module = VK_NULL_HANDLE;
  check(driver.vkCreateShaderModule(driver.device, &info, nullptr, &module),
        "vkCreateShaderModule");
  return {driver, module};
}

OwnedPipelineCache create_cache(const Driver& driver, std::string_view content) {
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = content.size(),
                                       .pInitialData = content.data()};
  VkPipelineCache cache = VK_NULL_HANDLE;
  check(driver.vkCreatePipelineCache(driver.device, &info, nullptr, &cache),
        "vkCreatePipelineCache");
  return {driver, cache};
}

void save_cache(const Driver& driver, VkPipelineCache cache, std::string_view key) {
  std::size_t size = 0;
  if (driver.vkGetPipelineCacheData(driver.device, cache, &size, nullptr) != VK_SUCCESS) return;
  if (size <= sizeof(VkPipelineCacheHeaderVersionOne)) return;  // This driver keeps nothing.
  std::string content(size, '\0');
  if (driver.vkGetPipelineCacheData(driver.device, cache, &size, content.data()) == VK_SUCCESS) {
    cache_store(key, std::string_view(content).substr(0, size));
  }
}

}  // namespace

PipelineLibrary::PipelineLibrary(Device& device) : device_(device) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(codegen::PushConstants)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &range};
  VkPipelineLayout layout = VK_NULL_HANDLE;
  check(device.driver().vkCreatePipelineLayout(device.handle(), &info, nullptr, &layout),
        "vkCreatePipelineLayout");
  layout_ = {device.driver(), layout};
}

std::vector<std::shared_ptr<const KernelCode>> PipelineLibrary::get(
    const Target& target, std::span<const Request> requests) {
  const std::string prefix = target_key(target.gpu);
  std::vector<std::string> keys;
  std::vector<std::shared_ptr<KernelCode>> codes;
  for (const Request& request : requests) {
    keys.push_back(ir::cat(prefix, '\n', request.schedule->variant,
                           request.schedule->wide_offsets ? " wide\n" : "\n", request.kernel->key));
    codes.push_back(entry(keys.back()));
  }
  in_parallel(requests.size(),
              [&](std::size_t i) { build(*codes[i], target, keys[i], requests[i]); });
  return {codes.begin(), codes.end()};
}

std::shared_ptr<KernelCode> PipelineLibrary::entry(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (codes_.size() >= next_sweep_) {
    std::erase_if(codes_, [](const auto& each) { return each.second.expired(); });
    next_sweep_ = 2 * codes_.size() + 64;
  }
  std::weak_ptr<KernelCode>& known = codes_[key];
  std::shared_ptr<KernelCode> code = known.lock();
  if (code == nullptr) known = code = std::make_shared<KernelCode>();
  return code;
}

void PipelineLibrary::build(KernelCode& code, const Target& target, const std::string& key,
                            const Request& request) const {
  const std::scoped_lock lock(code.building_);
  if (!code.pipelines_.empty()) return;
  const auto shaders = codegen::generate_shaders(target, *request.kernel, *request.schedule);
  const std::vector<Spirv> modules = cached_spirv(target.gpu, key, shaders);
  std::vector<OwnedPipeline> pipelines;
  for (std::size_t i = 0; i < shaders.size(); ++i) {
    pipelines.push_back(create_pipeline(modules[i], shaders[i], ir::cat(i, '\n', key)));
    if (wants_statistics()) {
      log_statistics(pipelines.back().get(),
                     ir::cat(ir::skeleton_name(*request.kernel), " (", request.schedule->variant,
                             ") ", shaders[i].name));
    }
  }
  code.pipelines_ = std::move(pipelines);
}

OwnedPipeline PipelineLibrary::create_pipeline(const Spirv& spirv, const codegen::Shader& shader,
                                               const std::string& key) const {
  const Driver& driver = device_.driver();
  const std::string cache_key = ir::cat("pipeline\n", device_.adapter().identity, '\n', key);
  const std::string saved = cache_load(cache_key).value_or("");
  const OwnedPipelineCache cache = create_cache(driver, saved);
  const OwnedShaderModule module = create_module(driver, spirv);

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<std::uint32_t>(shader.subgroup_size)};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout()};
  if (shader.subgroup_size != 0) {
    info.stage.pNext = &pinned;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  if (wants_statistics()) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;

  VkPipeline handle = VK_NULL_HANDLE;
  check(
      device_.strikes(Fault::refused_shader)
          ? VK_ERROR_UNKNOWN
          : driver.vkCreateComputePipelines(driver.device, cache.get(), 1, &info, nullptr, &handle),
      "vkCreateComputePipelines");
  OwnedPipeline pipeline(driver, handle);
  ++device_.counts().pipelines;
  if (saved.empty()) save_cache(driver, cache.get(), cache_key);
  return pipeline;
}

bool PipelineLibrary::wants_statistics() const {
  return device_.adapter().features.statistics.pipelineExecutableInfo != 0 &&
         log_enabled(LogLevel::debug);
}

/// What the driver says of its code, such as registers and spills.
void PipelineLibrary::log_statistics(VkPipeline pipeline, std::string_view title) const {
  const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                         .pipeline = pipeline};
  const auto statistics = enumerate<VkPipelineExecutableStatisticKHR>(
      [&](std::uint32_t* count, auto items) {
        device_.driver().vkGetPipelineExecutableStatisticsKHR(device_.handle(), &info, count,
                                                              items);
      },
      {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  std::string text(title);
  for (const VkPipelineExecutableStatisticKHR& statistic : statistics) {
    if (statistic.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR ||
        statistic.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR) {
      text += ir::cat("; ", std::string_view(statistic.name), ' ', statistic.value.i64);
    }
  }
  log(LogLevel::debug, text);
}

}  // namespace andon::runtime::vulkan
