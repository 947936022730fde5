// How tests watch the Vulkan runtime, and make it fail.
#pragma once

#include <cstdint>

namespace andon::runtime::vulkan {

/// The warnings and errors of the validation layers so far. Each is also logged as an error.
/// ANDON_VULKAN_VALIDATION=1 loads the layers, if it is set before Vulkan is first used.
std::int64_t validation_messages();
/// Whether the layers are loaded.
bool validation_active();

enum class Fault : std::uint8_t {
  none,
  out_of_memory,  ///< At an allocation.
  lost_at_submit,
  lost_at_wait,
  refused_shader,  ///< When a pipeline is made.
  wrong_product,   ///< In the self-test of a matrix path.
};
/// Makes the device fail once with `fault`, after `skip` operations of that kind have succeeded.
void inject_fault(int device, Fault fault, int skip = 0);

/// Whether new buffers are reached with no staging copy, on a device that shares the host's memory.
void set_maps_memory(int device, bool maps);

/// What a device has done since it was opened.
struct Activity {
  std::int64_t allocations = 0;
  std::int64_t live_bytes = 0;
  std::int64_t uploaded_bytes = 0;
  std::int64_t recordings = 0;  ///< Of command buffers.
  std::int64_t submits = 0;
  std::int64_t pipelines = 0;
};
Activity activity(int device);

}  // namespace andon::runtime::vulkan
