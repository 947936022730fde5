#include "engine/module_cache.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/bind.hpp"
#include "engine/code_cache.hpp"
#include "support/interrupt.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

/// Each length of a growing sequence takes one entry. Past this many, the least recently used is
/// dropped.
constexpr std::size_t kMaxSpecialisations = 1024;

/// Appends all of a tensor that a module depends on. Each port's rank is fixed, so the signature
/// needs no separators.
void describe(const Tensor& tensor, bool with_shape, Dims& signature) {
  const bool strided = tensor.defined() && !tensor.is_contiguous();
  signature.push_back((strided ? 1 : 0) + (is_aligned(tensor) ? 0 : 2));
  if (with_shape || strided) {
    for (const std::int64_t size : tensor.shape()) signature.push_back(size);
  }
  if (strided) signature.insert(signature.end(), tensor.strides().begin(), tensor.strides().end());
}

/// Holds an executable's right to compile. The wait for it can be interrupted.
class CompileLock {
 public:
  explicit CompileLock(ForkSafeMutex& mutex) : mutex_(mutex) {
    if (held == &mutex) {
      fail(ErrorKind::input,
           "the executable was called with new sizes from within its own compile, by a signal "
           "handler or a callback");
    }
    mutex.lock(check_interrupt);
    held = &mutex;
  }
  CompileLock(const CompileLock&) = delete;
  CompileLock& operator=(const CompileLock&) = delete;
  ~CompileLock() {
    held = outer_;
    mutex_.unlock();
  }

 private:
  static inline thread_local const ForkSafeMutex* held = nullptr;
  ForkSafeMutex& mutex_;
  const ForkSafeMutex* outer_ = held;
};

}  // namespace

ModuleCache::ModuleCache(const Engine::Description& description, int device,
                         std::vector<Tensor> weights)
    : description_(description),
      weights_(std::move(weights)),
      threads_(description.options.threads > 0 ? description.options.threads
                                               : runtime::default_thread_count()),
      compiler_(*description.graph, description.options, description.target,
                cached_code(description.target)) {
  switch (description.target.backend) {
    case Backend::cpu: context_ = runtime::make_cpu_context(weights_); break;
    case Backend::vulkan:
      context_ = runtime::make_vulkan_context(device, description.target.gpu, weights_);
      break;
    case Backend::reference: break;
  }
}

std::shared_ptr<const Specialisation> ModuleCache::find(std::span<const Tensor> inputs,
                                                        std::span<const Tensor> outputs) {
  thread_local Dims reused;
  Dims& signature = reused;
  signature.clear();
  for (const Tensor& input : inputs) describe(input, true, signature);
  for (const Tensor& output : outputs) describe(output, false, signature);
  std::uint64_t hash = 0;
  for (const std::int64_t word : signature) {
    hash = (hash + static_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15U;
  }
  if (auto known = look_up(signature, hash)) return known;

  Dims kept = signature;
  const CompileLock compiling(compiling_);
  if (auto known = look_up(kept, hash)) return known;
  auto made = specialise(inputs, outputs);
  remember(std::move(kept), hash, made);
  return made;
}

std::shared_ptr<const Specialisation> ModuleCache::look_up(const Dims& signature,
                                                           std::uint64_t hash) {
  const std::scoped_lock lock(mutex_);
  for (auto [at, end] = slots_.equal_range(hash); at != end; ++at) {
    if (at->second.signature != signature) continue;
    at->second.last_use = ++uses_;
    return at->second.specialisation;
  }
  return nullptr;
}

void ModuleCache::remember(Dims signature, std::uint64_t hash,
                           std::shared_ptr<const Specialisation> made) {
  decltype(slots_)::node_type evicted;  // Freeing it takes other locks, so that is done last.
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  if (slots_.size() >= kMaxSpecialisations) {
    evicted = slots_.extract(
        std::ranges::min_element(slots_, {}, [](const auto& s) { return s.second.last_use; }));
  }
  slots_.emplace(hash, Slot{std::move(signature), std::move(made), ++uses_});
}

std::shared_ptr<const Specialisation> ModuleCache::specialise(std::span<const Tensor> inputs,
                                                              std::span<const Tensor> outputs) {
  auto call = std::make_shared<Specialisation>();
  call->sizes = bind_sizes(*description_.graph, inputs, weights_, description_.options.sizes);
  for (const Port& port : description_.outputs) {
    call->output_shapes.push_back(ir::concrete(port.shape, call->sizes));
  }
  if (!context_) {
    call->compiled.sized =
        std::make_shared<const codegen::SizedPlan>(codegen::SizedPlan{.sizes = call->sizes});
    return call;
  }
  for (const auto tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      call->layouts.push_back(
          layout_of(tensor, static_cast<int>(call->layouts.size()), call->sizes));
    }
  }
  compile_and_load(*call, false, {});
  dump_if_asked(description_, call->compiled);
  return call;
}

void ModuleCache::compile_and_load(Specialisation& call, bool keep_scratch,
                                   std::span<const ir::NodeId> more_outputs) {
  call.compiled = compiler_.compile(
      call.layouts, {call.sizes, threads_, description_.options.tiling, keep_scratch},
      more_outputs);
  call.loaded = context_->load(call.compiled.module);
}

Specialisation ModuleCache::for_trace(const Specialisation& call,
                                      std::span<const ir::NodeId> also) {
  Specialisation trace{.sizes = call.sizes, .layouts = call.layouts};
  trace.layouts.resize(prepared().inputs.size());
  trace.layouts.resize(call.layouts.size() + also.size());
  const CompileLock compiling(compiling_);
  compile_and_load(trace, true, also);
  return trace;
}

}  // namespace andon::engine
