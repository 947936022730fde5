// One executable's state on a device: its code, its weights and constants, and its lanes.
#include <map>
#include <mutex>
#include <tuple>

#include "ir/strings.hpp"
#include "runtime/vulkan/launch.hpp"
#include "runtime/vulkan/memory.hpp"
#include "runtime/vulkan/stager.hpp"

namespace andon::runtime::vulkan {
namespace {

class VulkanProgram final : public Program {
 public:
  VulkanProgram(std::shared_ptr<Device> device, Target target, std::vector<Tensor> weights)
      : device_(std::move(device)),
        target_(std::move(target)),
        weights_(std::move(weights)),
        lanes_{Lane(*device_, target_.gpu.max_allocation_bytes),
               Lane(*device_, target_.gpu.max_allocation_bytes)} {}

  std::unique_ptr<Launch> prepare(std::shared_ptr<const planner::SizedPlan> sized) override {
    device_->require_usable();
    check_allocation(sized->scratch_bytes, target_.gpu.max_allocation_bytes,
                     "the plan's scratch memory");
    std::vector<const KernelCode*> code = code_for(*sized);
    std::vector<std::uint64_t> resident = make_resident(*sized->plan);
    return make_launch(
        {*device_, target_.gpu, lanes_, std::move(sized), std::move(code), std::move(resident)});
  }

 private:
  /// Steps that need the same code share a Kernel, so its address finds code without its long key.
  using CodeKey = std::tuple<std::shared_ptr<const ir::Kernel>, std::string, bool>;

  static CodeKey key_of(const planner::SizedPlan& sized, std::size_t step) {
    const planner::Schedule& schedule = sized.steps[step].schedule;
    return {sized.plan->steps[step].kernel, schedule.variant, schedule.wide_offsets};
  }

  std::vector<const KernelCode*> code_for(const planner::SizedPlan& sized) {
    std::vector<const KernelCode*> code(sized.steps.size());
    std::map<CodeKey, std::vector<std::size_t>> missing;  // With the steps that need it.
    std::unique_lock lock(mutex_);
    for (std::size_t i = 0; i < sized.steps.size(); ++i) {
      if (sized.steps[i].skipped) continue;
      CodeKey key = key_of(sized, i);
      if (const auto known = code_.find(key); known != code_.end()) {
        code[i] = known->second.get();
      } else {
        missing[std::move(key)].push_back(i);
      }
    }
    if (missing.empty()) return code;

    lock.unlock();  // Sizes whose code is ready needn't wait for this build.
    std::vector<PipelineLibrary::Request> requests;
    requests.reserve(missing.size());
    for (const auto& [key, steps] : missing) {
      requests.push_back({std::get<0>(key).get(), &sized.steps[steps.front()].schedule});
    }
    const auto built = device_->pipelines().get(target_, requests);
    lock.lock();
    auto next = built.begin();
    for (const auto& [key, steps] : missing) {
      const KernelCode* kept = code_.emplace(key, *next++).first->second.get();
      for (const std::size_t step : steps) code[step] = kept;
    }
    return code;
  }

  /// Uploads, once, the weights and constants that the plan reads.
  std::vector<std::uint64_t> make_resident(const ir::Plan& plan) {
    std::vector<std::uint64_t> addresses(plan.buffers.size());
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
      const ir::Buffer& buffer = plan.buffers[i];
      if (buffer.last_step < 0) continue;
      const ir::Node& node = plan.graph[buffer.node];
      if (buffer.kind == ir::BufferKind::weight) {
        addresses[i] = weight_address(weights_[static_cast<std::size_t>(buffer.port)], node.name);
      } else if (buffer.kind == ir::BufferKind::constant) {
        addresses[i] = upload_once(*node.data, node.data, "a constant");
      }
    }
    return addresses;
  }

  std::uint64_t weight_address(Tensor& weight, const std::string& name) {
    if (weight.on_host()) {
      const auto bytes = static_cast<std::size_t>(weight.size() * size_of(weight.dtype()));
      return upload_once({static_cast<const std::byte*>(weight.data()), bytes}, nullptr, "weight '",
                         name, "'");
    }
    if (address_on(*device_, weight) % 16 != 0) {  // Plans take weights to be aligned.
      Tensor aligned = TensorAccess::allocate(weight.dtype(), weight.shape(), device_->index());
      aligned.copy_from(weight);
      weight = std::move(aligned);
    }
    return address_on(*device_, weight);
  }

  template <typename... Parts>
  std::uint64_t upload_once(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                            const Parts&... name) {
    const std::pair key{bytes.data(), bytes.size()};
    auto known = resident_.find(key);
    if (known == resident_.end()) {
      const std::string what = ir::cat(name...);
      check_allocation(std::ssize(bytes), target_.gpu.max_allocation_bytes, what);
      Buffer copy(*device_, std::ssize(bytes), Placement::device, what);
      device_->stager().upload(copy, 0, bytes);
      known = resident_.emplace(key, Resident{std::move(owner), std::move(copy)}).first;
    }
    return known->second.copy.address();
  }

  struct Resident {
    std::shared_ptr<const void> owner;  ///< Held so that no other data takes the host address.
    Buffer copy;
  };

  std::shared_ptr<Device> device_;
  Target target_;
  std::mutex mutex_;
  std::vector<Tensor> weights_;
  /// By host address and size, so that tied weights share one copy.
  std::map<std::pair<const std::byte*, std::size_t>, Resident> resident_;
  std::map<CodeKey, std::shared_ptr<const KernelCode>> code_;
  Lanes lanes_;
};

}  // namespace
}  // namespace andon::runtime::vulkan

namespace andon::runtime {

std::unique_ptr<Program> make_vulkan_program(int device, const Target& target,
                                             std::vector<Tensor> weights) {
  return std::make_unique<vulkan::VulkanProgram>(vulkan::open_device(device), target,
                                                 std::move(weights));
}

}  // namespace andon::runtime
