#include "engine/submission/submitted_call.hpp"

#include "andon/vulkan.hpp"
#include "runtime/device_memory.hpp"
#include "support/float_state.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

/// A new tensor on `device` with the type, the shape and the strides of `model`.
Tensor with_layout_of(const Tensor& model, int device) {
  const runtime::Reach span = runtime::reach(model.shape(), model.strides());
  return runtime::TensorAccess::allocate(model.dtype(), {span.high - span.low}, device)
      .view(model.shape(), model.strides(), -span.low);
}

}  // namespace

SubmittedCall::SubmittedCall(std::shared_ptr<DeviceEngine> engine, std::span<const Tensor> inputs,
                             std::span<const Tensor> outputs, const SubmitOptions& options)
    : engine_(std::move(engine)),
      frame_(engine_->frames_),
      outputs_(outputs.begin(), outputs.end()) {
  const DefaultFloatState float_state;
  if (engine_->has_state()) {
    // Work that follows on the queue would see a write that a tripped guard must take back.
    fail(ErrorKind::input, "submit: the graph updates its input '",
         engine_->description_.updates[0].name,
         "', which needs a call that waits; use run, or make the new value an output");
  }
  CallFrame& frame = *frame_;
  engine_->check_inputs(inputs);
  engine_->readable(inputs, frame, inputs_);
  if (inputs_.empty()) inputs_.assign(inputs.begin(), inputs.end());
  check_outputs(frame);
  engine_->bind(frame, inputs_, outputs_, options.sizes);
  engine_->check_shapes(frame, outputs_);

  const Selection& kernels = frame.kernels;
  frame.status.assign(static_cast<std::size_t>(kernels.plan->plan()->status_words), 0);
  try {
    run_ = kernels.module->loaded->submit({.inputs = inputs_,
                                           .outputs = outputs_,
                                           .status = frame.status,
                                           .work = kernels.demand.work},
                                          options);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) engine_->modules_.forget_modules();
    throw;
  }
}

/// No copy can follow the kernels, so they must be able to store each output where it belongs.
void SubmittedCall::check_outputs(CallFrame& frame) const {
  engine_->check_outputs(outputs_);
  engine_->find_writable(frame, inputs_, outputs_);
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::string& name = engine_->description_.outputs[i].name;
    if (outputs_[i].on_host()) {
      fail(ErrorKind::input, "submit: output '", name, "' must be a tensor on ",
           engine_->description_.device, ", and is ",
           outputs_[i].defined() ? "on the host" : "empty");
    }
    if (!frame.writable[i]) {
      fail(ErrorKind::input, "submit: output '", name,
           "' overlaps an input, a weight or another output");
    }
  }
}

void SubmittedCall::finish() {
  const DefaultFloatState float_state;
  run_->wait();
  if ((*frame_).tripped()) {
    diagnose();
  } else if (engine_->description_.options.guard == GuardMode::strict) {
    engine_->examine(*frame_, inputs_, outputs_);
  }
}

/// The application may have overwritten the tensors since the kernels ran. A search of them would
/// then find nothing, and take the fault for a false alarm. So the call runs again, into outputs of
/// its own, and if no guard trips this time the fault is reported without its origin.
void SubmittedCall::diagnose() {
  CallFrame& frame = *frame_;
  const std::vector<std::uint32_t> first_status = frame.status;
  std::vector<Tensor> again;
  std::string obstacle = "the call's inputs were changed before its wait";
  try {
    for (const Tensor& output : outputs_) again.push_back(with_layout_of(output, engine_->device_));
    engine_->launch(frame, inputs_, again, nullptr, nullptr);
    if (frame.status == first_status) obstacle.clear();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    obstacle = error.what();
  }
  frame.status = first_status;
  engine_->examine(frame, inputs_, obstacle.empty() ? again : outputs_, obstacle);
}

}  // namespace andon::engine
