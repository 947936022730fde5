// What one call in flight needs on the host. Frames are kept from call to call and only grow, so a
// call at new sizes rewrites a few numbers and allocates nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/module_cache.hpp"
#include "engine/state.hpp"
#include "runtime/idle_pool.hpp"

namespace andon::engine {

/// A row-major tensor of the engine's own, whose memory only grows.
class GrowingTensor {
 public:
  /// The tensor in this shape, with any contents. Its type, rank and device never change.
  const Tensor& resized(DType dtype, const Dims& shape, int device);

 private:
  Tensor tensor_;
  std::int64_t capacity_ = -1;  ///< In elements.
};

struct CallFrame {
  /// The shapes, strides and given sizes that the rest was worked out for. Empty while it is not.
  Dims signature;
  Dims next_signature;
  Selection kernels;
  /// By the prepared graph's outputs. Of hidden ones with the same shape, only the first has it.
  std::vector<Dims> output_shapes;
  std::vector<std::uint32_t> status;

  /// The memory of one of the caller's tensors. `output` is -1 for an input.
  struct Extent {
    std::uintptr_t allocation = 0;
    runtime::Reach bytes;
    int output = -1;
  };
  std::vector<Extent> extents;
  /// By output: whether kernels can store straight into the caller's tensor.
  std::vector<bool> writable;

  // The rest is for a graph with updates.
  std::optional<AliasCheck> aliases;
  std::vector<GrowingTensor> hidden;
  bool hidden_are_sized = false;  ///< Whether they have the shapes in `output_shapes`.
  /// By input: the device's copy of an updated input that is on the host.
  std::vector<GrowingTensor> mirrors;
  /// The user's outputs while the call runs, and then the hidden ones.
  std::vector<Tensor> outputs;
  Selection commit;
  /// The updated inputs, in their places among the inputs, while the call runs; then the hidden
  /// outputs.
  std::vector<Tensor> commit_inputs;

  bool tripped() const;
  /// Lets go of the caller's tensors, and keeps the memory of their shapes for the next call's.
  void release(std::size_t user_inputs, std::size_t user_outputs);
};

/// A frame from a pool, for as long as this lives.
class FrameLease {
 public:
  explicit FrameLease(runtime::IdlePool<CallFrame>& pool) : pool_(pool), frame_(pool.take()) {
    if (!frame_) frame_ = std::make_unique<CallFrame>();
  }
  FrameLease(const FrameLease&) = delete;
  FrameLease& operator=(const FrameLease&) = delete;
  ~FrameLease() { pool_.give(std::move(frame_)); }
  CallFrame& operator*() const { return *frame_; }

 private:
  runtime::IdlePool<CallFrame>& pool_;
  std::unique_ptr<CallFrame> frame_;
};

}  // namespace andon::engine
