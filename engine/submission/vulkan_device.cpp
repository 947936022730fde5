// The public VulkanDevice and Submission.
#include "andon/vulkan.hpp"
#include "engine/submission/submitted_call.hpp"
#include "runtime/vulkan/adoption/adopt.hpp"
#include "runtime/vulkan/adoption/wrap.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

void check_open(const std::shared_ptr<runtime::vulkan::Device>& device, const std::string& name) {
  if (device == nullptr) fail(ErrorKind::device, "the VulkanDevice '", name, "' is closed");
}

void check_semaphores(std::string_view what, const std::vector<TimelineValue>& values) {
  for (const TimelineValue& each : values) {
    if (each.semaphore == VK_NULL_HANDLE) {
      fail(ErrorKind::input, "submit: a semaphore to ", what, " is null");
    }
  }
}

}  // namespace

Submission::Submission() noexcept = default;
Submission::Submission(Submission&& other) noexcept = default;

Submission& Submission::operator=(Submission&& other) noexcept {
  Submission replaced(std::move(other));
  std::swap(call_, replaced.call_);
  return *this;
}

Submission::~Submission() {
  if (!call_ || !runtime::vulkan::driver_callable()) return;
  try {
    try {
      wait();
    } catch (const std::exception& error) {
      log(LogLevel::error, cat("a submission that nothing waited for has failed: ", error.what()));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the log's sink or an interrupt has thrown.
  }
}

bool Submission::done() const { return !call_ || call_->done(); }

void Submission::wait() {
  if (const std::unique_ptr<engine::SubmittedCall> call = std::move(call_)) call->finish();
}

VulkanDevice::VulkanDevice(const VulkanGpu& gpu, VkDevice device,
                           const VkDeviceCreateInfo& created_with, const VulkanQueue& queue)
    : device_(runtime::vulkan::adopt_device(gpu, device, created_with, queue)),
      name_(device_->adapter().info.id) {}

Tensor VulkanDevice::wrap(const VulkanBuffer& buffer, DType dtype, Dims shape, Dims strides,
                          VkDeviceSize byte_offset) const {
  check_open(device_, name_);
  return runtime::vulkan::wrap_buffer(device_, buffer, dtype, std::move(shape), std::move(strides),
                                      byte_offset);
}

Submission VulkanDevice::submit(const Executable& executable, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs,
                                const SubmitOptions& options) const {
  check_open(device_, name_);
  if (executable.device() != name_) {
    fail(ErrorKind::input, "submit: the executable was compiled for ", executable.device(),
         ", and this device is ", name_, "; give its name() as Options::device");
  }
  check_semaphores("wait on", options.wait);
  check_semaphores("signal", options.signal);
  Submission submission;
  submission.call_ = std::make_unique<engine::SubmittedCall>(
      std::static_pointer_cast<engine::DeviceEngine>(engine::ExecutableAccess::share(executable)),
      inputs, outputs, options);
  return submission;
}

void VulkanDevice::close() {
  if (const auto others = device_.use_count() - 1; others > 0) {
    fail(ErrorKind::input, name_,
         " can't be closed: executables, tensors, submissions or copies of ",
         "the VulkanDevice still hold it, ", others, " in all");
  }
  device_.reset();
}

}  // namespace andon
