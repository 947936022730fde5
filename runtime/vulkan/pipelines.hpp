// A device's pipelines, each built once and shared by all that need it.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/vulkan/device.hpp"
#include "runtime/vulkan/spirv_cache.hpp"

namespace andon::runtime::vulkan {

/// One variant of one kernel. Whoever holds it must hold the device too.
class KernelCode {
 public:
  /// Once it has been built.
  VkPipeline pipeline(int shader) const {
    return pipelines_[static_cast<std::size_t>(shader)].get();
  }

 private:
  friend class PipelineLibrary;
  std::mutex building_;
  std::vector<OwnedPipeline> pipelines_;
};

/// Thread-safe. It holds no code itself: that is freed with its last user.
class PipelineLibrary {
 public:
  struct Request {
    const ir::Kernel* kernel = nullptr;
    const planner::Schedule* schedule = nullptr;
  };

  explicit PipelineLibrary(Device& device);
  /// The layout of every pipeline.
  VkPipelineLayout layout() const { return layout_.get(); }
  /// The code for each request. What is missing is built in parallel.
  std::vector<std::shared_ptr<const KernelCode>> get(const Target& target,
                                                     std::span<const Request> requests);

 private:
  std::shared_ptr<KernelCode> entry(const std::string& key);
  void build(KernelCode& code, const Target& target, const std::string& key,
             const Request& request) const;
  OwnedPipeline create_pipeline(const Spirv& spirv, const codegen::Shader& shader,
                                const std::string& key) const;
  void log_statistics(VkPipeline pipeline, std::string_view title) const;
  bool wants_statistics() const;

  Device& device_;
  OwnedPipelineLayout layout_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<KernelCode>> codes_;
  std::size_t next_sweep_ = 0;  ///< The size at which to drop entries whose code is gone.
};

}  // namespace andon::runtime::vulkan
