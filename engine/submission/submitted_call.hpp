// A call that the device runs while its caller goes on.
#pragma once

#include <memory>
#include <vector>

#include "engine/device_engine.hpp"

namespace andon::engine {

class SubmittedCall {
 public:
  /// Checks the tensors, and submits the call to the engine's Vulkan device.
  SubmittedCall(std::shared_ptr<DeviceEngine> engine, std::span<const Tensor> inputs,
                std::span<const Tensor> outputs, const SubmitOptions& options);

  bool done() const { return run_->done(); }
  /// Waits for the device, and does what a call does about its guards. Call it once.
  void finish();

 private:
  void check_outputs(CallFrame& frame) const;
  void diagnose();

  std::shared_ptr<DeviceEngine> engine_;
  FrameLease frame_;
  std::vector<Tensor> inputs_;  ///< In a form that the device can use.
  std::vector<Tensor> outputs_;
  /// Last, since its destructor waits until the device has no more use for the others.
  std::unique_ptr<runtime::PendingRun> run_;
};

}  // namespace andon::engine
