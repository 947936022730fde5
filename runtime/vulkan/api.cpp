#include "runtime/vulkan/api.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

// The driver belongs to the whole process, and so do these.
std::atomic<pid_t> owner{0};
std::atomic<bool> exiting{false};

}  // namespace

void check(VkResult result, std::string_view call) {
  if (result >= VK_SUCCESS) return;
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::out_of_memory, "vulkan: out of host memory in ", call);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(ErrorKind::out_of_memory, "vulkan: out of device memory in ", call);
    case VK_ERROR_DEVICE_LOST: fail(ErrorKind::device, "vulkan: the device was lost in ", call);
    default:
      fail(ErrorKind::device, "vulkan: ", call, " failed with VkResult ", static_cast<int>(result));
  }
}

void claim_driver() {
  pid_t nobody = 0;
  owner.compare_exchange_strong(nobody, getpid());
}

bool inherited_over_fork() {
  const pid_t loaded_by = owner.load();
  return loaded_by != 0 && loaded_by != getpid();
}

void stop_at_exit() {
  // Handlers run in reverse order, so this one precedes those that the driver has registered.
  // Without it, a static Executable would be released into a driver that has already shut down.
  if (std::atexit([] { exiting = true; }) != 0) {
    fail(ErrorKind::system, "vulkan: can't register an exit handler");
  }
}

bool driver_callable() { return !exiting && !inherited_over_fork(); }

void require_driver() {
  if (exiting) fail(ErrorKind::device, "vulkan: the process is exiting");
  if (inherited_over_fork()) {
    fail(ErrorKind::device,
         "vulkan: the device was opened before a fork, and a child can't use it; use the CPU "
         "there, or start the child with exec (in Python, the 'spawn' method)");
  }
}

}  // namespace andon::runtime::vulkan
