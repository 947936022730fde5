#include "engine/targets/spills.hpp"

#include <array>
#include <charconv>
#include <mutex>
#include <unordered_map>

#include "codegen/backend.hpp"
#include "engine/code_cache.hpp"
#include "runtime/vulkan/pipelines.hpp"
#include "support/disk_cache.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

class DriverSpills {
 public:
  DriverSpills(std::shared_ptr<runtime::vulkan::Device> device, Target target)
      : device_(std::move(device)), target_(std::move(target)) {}

  std::int64_t count(const ir::Kernel& kernel, const codegen::Schedule& schedule) {
    device_->require_usable();
    const std::string key = codegen::backend_for(target_).code_key(target_, kernel, schedule);
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = known_.find(key); found != known_.end()) return found->second.spills;
    }
    const std::string disk_key = cat("spills\n", device_->adapter().identity, '\n', key);
    const std::string saved = cache_load(disk_key).value_or("");
    Verdict verdict;
    if (std::from_chars(saved.data(), saved.data() + saved.size(), verdict.spills).ec !=
        std::errc()) {
      verdict = build(kernel, schedule);
      cache_store(disk_key, cat(verdict.spills));
    }
    const std::scoped_lock lock(mutex_);
    return known_.emplace(key, std::move(verdict)).first->second.spills;
  }

 private:
  struct Verdict {
    std::int64_t spills = 0;
    // Those of a kernel that doesn't spill are kept, so that its module needn't build them again.
    std::shared_ptr<const ir::Code> code;
    std::shared_ptr<const runtime::vulkan::KernelPipelines> pipelines;
  };

  Verdict build(const ir::Kernel& kernel, const codegen::Schedule& schedule) const {
    check_interrupt();
    const auto copy = std::make_shared<const ir::Kernel>(kernel);
    Verdict verdict;
    verdict.code =
        cached_code(target_)(std::array{codegen::CodeRequest{copy, schedule}}, 1).front();
    verdict.pipelines = device_->pipelines().get(std::array{verdict.code.get()}, 1).front();
    for (const auto& shader : verdict.pipelines->statistics()) verdict.spills += shader.spills;
    if (verdict.spills == 0) return verdict;
    log(LogLevel::debug, cat(verdict.code->title, " spills ", verdict.spills,
                             " registers, so a smaller schedule is tried"));
    return {.spills = verdict.spills};
  }

  std::shared_ptr<runtime::vulkan::Device> device_;
  Target target_;
  std::mutex mutex_;
  std::unordered_map<std::string, Verdict> known_;
};

}  // namespace

codegen::SpillCounter spill_counter(int device, const Target& target) {
  auto opened = runtime::vulkan::open_device(device);
  if (!opened->adapter().reports_spills) return {};
  return [spills = std::make_shared<DriverSpills>(std::move(opened), target)](
             const ir::Kernel& kernel, const codegen::Schedule& schedule) {
    return spills->count(kernel, schedule);
  };
}

}  // namespace andon::engine
