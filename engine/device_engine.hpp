// The one Engine. engine.cpp has the path of a call, engine_sizes.cpp what it does at new sizes,
// and compile.cpp makes it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/bind.hpp"
#include "engine/call_frame.hpp"
#include "engine/guards/monitor.hpp"

namespace andon::engine {

class DeviceEngine final : public Engine {
 public:
  /// `device` is the Vulkan device's number, or -1.
  DeviceEngine(Description description, int device, std::vector<Tensor> weights);

  const Description& description() const override { return description_; }
  std::vector<GuardReport> reports() const override { return monitor_.reports(); }
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, runtime::Timings* timings,
           const SizeValues& sizes) override;
  codegen::Compiled compiled_for(std::span<const Tensor> inputs, const SizeValues& sizes) override;
  void prepare(const SizeRanges& ranges) override;

  /// Compiles now, if the graph has no named size that only a call can give.
  void warm_up();

 private:
  friend class SubmittedCall;  // It takes the steps of `run`, with a pause after the launch.

  /// One call's tensors.
  struct Tensors {
    std::span<const Tensor> inputs;   ///< As the caller gave them.
    std::span<const Tensor> sources;  ///< The same, in a form that the device can use.
    std::span<const Tensor> outputs;  ///< The caller's, or none if all are among the results.
    std::span<const Tensor> results;  ///< Where the kernels store them.
  };

  bool has_kernels() const { return description_.target.backend != Backend::reference; }
  bool has_state() const { return !description_.updates.empty(); }

  void check_inputs(std::span<const Tensor> inputs) const;
  void check_outputs(std::span<const Tensor> outputs) const;
  bool needs_dense_copy(const Tensor& tensor) const;
  std::span<const Tensor> readable(std::span<const Tensor> inputs, CallFrame& frame,
                                   std::vector<Tensor>& copies) const;
  bool find_writable(CallFrame& frame, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs) const;
  bool meets_a_weight(const Tensor& output) const;
  void check_shapes(const CallFrame& frame, std::span<const Tensor> outputs) const;

  /// Makes the frame ready for these tensors. An undefined output is taken to be row-major.
  void bind(CallFrame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
            const SizeValues& given);
  void rebind(CallFrame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
              const SizeValues& given);
  void resize_hidden(CallFrame& frame, std::size_t output, const Dims& shape) const;

  void execute(CallFrame& frame, const Tensors& tensors, runtime::Timings* timings);
  void execute_with_state(CallFrame& frame, const Tensors& tensors, runtime::Timings* timings);
  bool launch(CallFrame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
              runtime::Timings* timings, runtime::InPlaceWrites* writes);
  /// An `obstacle` is why no diagnosis is possible. The tripped guards are then reported without.
  void examine(const CallFrame& frame, std::span<const Tensor> inputs,
               std::span<const Tensor> outputs, std::string_view obstacle = {});
  void commit(CallFrame& frame, std::span<const Tensor> inputs, runtime::Timings* timings) const;
  Trace trace(const Selection& selection, std::span<const Tensor> inputs,
              std::span<const ir::NodeId> also);

  Description description_;
  int device_;
  Monitor monitor_;
  ModuleCache modules_;
  /// For the writes that wait until a call has passed, if the device's kernels have any to make.
  std::optional<ModuleCache> commits_;
  SizeBinder binder_;
  std::vector<runtime::Reach> weight_spans_;
  /// The positions of the hidden outputs, in groups that have one shape.
  std::vector<std::vector<std::size_t>> hidden_by_shape_;
  /// Declared after the caches, whose modules the frames hold.
  runtime::IdlePool<CallFrame> frames_;
};

}  // namespace andon::engine
