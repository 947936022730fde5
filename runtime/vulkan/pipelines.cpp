#include "runtime/vulkan/pipelines.hpp"

#include <algorithm>

#include "ir/module/vulkan_abi.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "support/disk_cache.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

OwnedShaderModule create_module(const Driver& driver, std::span<const std::uint32_t> spirv) {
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
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  sizeof(ir::vulkan_abi::PushConstants)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &range};
  VkPipelineLayout layout = VK_NULL_HANDLE;
  check(device.driver().vkCreatePipelineLayout(device.handle(), &info, nullptr, &layout),
        "vkCreatePipelineLayout");
  layout_ = {device.driver(), layout};
}

std::vector<std::shared_ptr<const KernelPipelines>> PipelineLibrary::get(
    std::span<const ir::Code* const> kernels, int threads) {
  std::vector<std::shared_ptr<KernelPipelines>> built;
  for (const ir::Code* code : kernels) built.push_back(entry(code->key));
  run_jobs(kernels.size(), threads, [&](std::size_t i) { build(*built[i], *kernels[i]); });
  return {built.begin(), built.end()};
}

std::shared_ptr<KernelPipelines> PipelineLibrary::entry(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (codes_.size() >= next_sweep_) {
    std::erase_if(codes_, [](const auto& each) { return each.second.expired(); });
    next_sweep_ = 2 * codes_.size() + 64;
  }
  std::weak_ptr<KernelPipelines>& known = codes_[key];
  std::shared_ptr<KernelPipelines> code = known.lock();
  if (code == nullptr) known = code = std::make_shared<KernelPipelines>();
  return code;
}

void PipelineLibrary::build(KernelPipelines& built, const ir::Code& code) const {
  const std::scoped_lock lock(built.building_);
  if (!built.pipelines_.empty()) return;
  std::vector<OwnedPipeline> pipelines;
  std::vector<ShaderStatistics> statistics;
  for (const ir::ShaderCode& shader : std::get<ir::VulkanCode>(code.binary).shaders) {
    pipelines.push_back(create_pipeline(shader, cat(pipelines.size(), '\n', code.key)));
    if (wants_statistics()) {
      statistics.push_back(read_statistics(device_.driver(), pipelines.back().get()));
      log(LogLevel::debug, cat(code.title, ' ', shader.name, statistics.back().text));
    }
  }
  built.pipelines_ = std::move(pipelines);
  built.statistics_ = std::move(statistics);
}

OwnedPipeline PipelineLibrary::create_pipeline(const ir::ShaderCode& shader,
                                               const std::string& key) const {
  const Driver& driver = device_.driver();
  const std::string cache_key = cat("pipeline\n", device_.adapter().identity, '\n', key);
  const std::string saved = cache_load(cache_key).value_or("");
  const OwnedPipelineCache cache = create_cache(driver, saved);
  const OwnedShaderModule module = create_module(driver, shader.spirv);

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
    if (device_.adapter().names_subgroup_size) info.stage.pNext = &pinned;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  if (wants_statistics()) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;

  VkPipeline handle = VK_NULL_HANDLE;
  check(
      device_.should_fail(Fault::refused_shader)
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
         (device_.adapter().reports_spills || log_enabled(LogLevel::debug));
}

}  // namespace andon::runtime::vulkan
