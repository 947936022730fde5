// A device's pipelines, each built once and shared by all that need it.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/module/code.hpp"
#include "runtime/vulkan/device.hpp"
#include "runtime/vulkan/hardware/statistics.hpp"

namespace andon::runtime::vulkan {

/// A pipeline for each of one kernel's shaders. Whoever holds it must hold the device too.
class KernelPipelines {
 public:
  /// Valid only after the PipelineLibrary has built the pipelines.
  VkPipeline pipeline(int shader) const {
    return pipelines_[static_cast<std::size_t>(shader)].get();
  }
  /// For each shader. Empty unless the driver reports spills, or the debug log is on.
  const std::vector<ShaderStatistics>& statistics() const { return statistics_; }

 private:
  friend class PipelineLibrary;
  std::mutex building_;
  std::vector<OwnedPipeline> pipelines_;
  std::vector<ShaderStatistics> statistics_;
};

/// Thread-safe. The library holds only weak references, so a kernel's pipelines are freed with
/// their last user.
class PipelineLibrary {
 public:
  explicit PipelineLibrary(Device& device);
  /// The layout of every pipeline.
  VkPipelineLayout layout() const { return layout_.get(); }
  /// The pipelines of each kernel. Those that are missing are built on up to `threads` threads.
  std::vector<std::shared_ptr<const KernelPipelines>> get(std::span<const ir::Code* const> kernels,
                                                          int threads);

 private:
  std::shared_ptr<KernelPipelines> entry(const std::string& key);
  void build(KernelPipelines& built, const ir::Code& code) const;
  OwnedPipeline create_pipeline(const ir::ShaderCode& shader, const std::string& key) const;
  bool wants_statistics() const;

  Device& device_;
  OwnedPipelineLayout layout_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<KernelPipelines>> codes_;
  std::size_t next_sweep_ = 0;  ///< The size at which to drop entries whose code is gone.
};

}  // namespace andon::runtime::vulkan
