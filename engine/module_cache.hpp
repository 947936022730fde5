// An executable's loaded modules, one for each combination of shapes and strides that it has been
// given.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/engine.hpp"
#include "support/fork_gate.hpp"

namespace andon::engine {

/// An executable specialised to one combination of shapes and strides: all that a call needs once
/// its tensors have been checked.
struct Specialisation {
  SizeValues sizes;
  std::vector<Dims> output_shapes;
  std::vector<codegen::Layout> layouts;
  /// On the reference device there is no module, and `compiled.sized` has only its sizes.
  codegen::Compiled compiled;
  std::unique_ptr<runtime::LoadedModule> loaded;
};

/// Thread-safe.
class ModuleCache {
 public:
  /// `device` is the Vulkan device's number, or -1.
  ModuleCache(const Engine::Description& description, int device, std::vector<Tensor> weights);

  const ir::Graph& prepared() const { return compiler_.prepared(); }
  const std::vector<Tensor>& weights() const { return weights_; }

  /// The specialisation for these tensors, which is compiled and loaded if it is new. The caller
  /// must have checked their types and ranks. An undefined output is taken to be row-major.
  std::shared_ptr<const Specialisation> find(std::span<const Tensor> inputs,
                                             std::span<const Tensor> outputs);
  /// A module for a diagnosis, which is not cached. It has row-major outputs, keeps all of its
  /// scratch, and has one more output for each node of `also`.
  Specialisation for_trace(const Specialisation& call, std::span<const ir::NodeId> also);

 private:
  struct Slot {
    Dims signature;
    std::shared_ptr<const Specialisation> specialisation;
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<const Specialisation> look_up(const Dims& signature, std::uint64_t hash);
  void remember(Dims signature, std::uint64_t hash, std::shared_ptr<const Specialisation> made);
  std::shared_ptr<const Specialisation> specialise(std::span<const Tensor> inputs,
                                                   std::span<const Tensor> outputs);
  void compile_and_load(Specialisation& call, bool keep_scratch,
                        std::span<const ir::NodeId> more_outputs);

  const Engine::Description& description_;
  std::vector<Tensor> weights_;
  int threads_;
  /// Declared before the loaded modules, which it must outlive. Null on the reference device.
  std::unique_ptr<runtime::Context> context_;
  ForkSafeMutex compiling_;  // Held while `compiler_` runs, so that racing threads compile once.
  codegen::Compiler compiler_;

  ForkSafeMutex mutex_;
  std::unordered_multimap<std::uint64_t, Slot> slots_;
  std::uint64_t uses_ = 0;
};

}  // namespace andon::engine
