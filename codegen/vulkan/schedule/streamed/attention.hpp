// Attention for a few queries, whose time is that of reading K and V once. A few adjacent threads
// share each key, and read it straight into registers. In its Tiling, the micro tile is a thread's:
// all the workgroup's queries, the keys that it has in flight, and its run of the depth.
#pragma once

#include <vector>

#include "codegen/vulkan/schedule/attention.hpp"

namespace andon::codegen::vulkan {

/// The best comes first. There are none when the kernel or the Target doesn't suit the method.
std::vector<AttentionCandidate> streamed_attention_candidates(const ScheduleRequest& request);
/// The code for one of those candidates' tilings.
AttentionCode streamed_attention_code(const ScheduleRequest& request, const Tiling& tiling);

}  // namespace andon::codegen::vulkan
