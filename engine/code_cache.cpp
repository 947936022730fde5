#include "engine/code_cache.hpp"

#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "codegen/backend.hpp"
#include "engine/counters.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "support/disk_cache.hpp"
#include "support/fork_gate.hpp"

namespace andon::engine {
namespace {

using CodePointer = std::shared_ptr<const ir::Code>;

/// The code that any executable of this process still holds.
class LiveCode {
 public:
  static LiveCode& get() {
    static auto* const instance = new LiveCode;  // Never destroyed: threads may compile at exit.
    return *instance;
  }

  CodePointer find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = codes_.find(key);
    return found == codes_.end() ? nullptr : found->second.lock();
  }

  void add(const CodePointer& code) {
    const std::scoped_lock lock(mutex_);
    if (codes_.size() >= next_cleanup_) {
      std::erase_if(codes_, [](const auto& entry) { return entry.second.expired(); });
      next_cleanup_ = 2 * codes_.size() + 64;
    }
    codes_[code->key] = code;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const ir::Code>> codes_;
  std::size_t next_cleanup_ = 0;
};

CodePointer find_or_compile(const Target& target, const codegen::CodeRequest& request) {
  ir::Code code = codegen::name_code(target, request);
  if (const ForkGate gate; CodePointer live = LiveCode::get().find(code.key)) return live;
  code.binary = ir::deserialise(cached_kernel(code.key, [&] {
    const ForkGate gate;
    return ir::serialise(
        codegen::backend_for(target).emit(target, *request.kernel, request.schedule));
  }));
  auto made = std::make_shared<const ir::Code>(std::move(code));
  const ForkGate gate;
  LiveCode::get().add(made);
  return made;
}

class ExecutableCode {
 public:
  explicit ExecutableCode(Target target) : target_(std::move(target)) {}

  std::vector<CodePointer> operator()(std::span<const codegen::CodeRequest> requests, int threads) {
    forget_dropped_kernels();
    std::vector<CodePointer*> entries;
    std::map<CodePointer*, const codegen::CodeRequest*> missing;
    entries.reserve(requests.size());
    for (const codegen::CodeRequest& request : requests) {
      const codegen::Schedule& schedule = request.schedule;
      auto found = known_.find(std::tie(request.kernel, schedule.wide_offsets, schedule.variant));
      if (found == known_.end()) {
        const ForkGate gate;
        found = known_.try_emplace({request.kernel, schedule.wide_offsets, schedule.variant}).first;
      }
      entries.push_back(&found->second);
      if (!found->second) missing.emplace(&found->second, &request);
    }
    const std::vector<std::pair<CodePointer*, const codegen::CodeRequest*>> jobs(missing.begin(),
                                                                                 missing.end());
    runtime::run_jobs(jobs.size(), threads, [&](std::size_t job) {
      CodePointer code = find_or_compile(target_, *jobs[job].second);
      const ForkGate gate;
      *jobs[job].first = std::move(code);
    });
    std::vector<CodePointer> codes;
    codes.reserve(entries.size());
    for (const CodePointer* entry : entries) codes.push_back(*entry);
    return codes;
  }

 private:
  /// Drops the entries whose kernel no plan holds any more, since no request can name them again.
  void forget_dropped_kernels() {
    if (known_.size() < next_cleanup_) return;
    const ForkGate gate;
    std::map<const ir::Kernel*, std::int64_t> entries;
    for (const auto& entry : known_) ++entries[std::get<0>(entry.first).get()];
    std::erase_if(known_, [&](const auto& entry) {
      const auto& kernel = std::get<0>(entry.first);
      if (kernel.use_count() > entries[kernel.get()]) return false;
      --entries[kernel.get()];
      return true;
    });
    next_cleanup_ = 2 * known_.size() + 64;
  }

  /// Steps that need the same code share a Kernel, so its address stands in for its long key.
  using Variant = std::tuple<std::shared_ptr<const ir::Kernel>, bool, std::string>;

  Target target_;
  std::map<Variant, CodePointer, std::less<>> known_;
  std::size_t next_cleanup_ = 0;
};

}  // namespace

codegen::CodeSource cached_code(Target target) { return ExecutableCode(std::move(target)); }

std::string cached_kernel(std::string_view key, const std::function<std::string()>& compile) {
  if (std::optional<std::string> found = cache_load(key)) return *std::move(found);
  std::string code = compile();
  ++counters().kernels_compiled;
  cache_store(key, code);
  return code;
}

}  // namespace andon::engine
