// How generated code is called.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace andon::codegen::cpu {

/// Runs the tasks from `first` up to `end`. `arguments` are CpuChoices', and `local` is memory of
/// this thread's own, aligned to a cache line.
using Entry = void (*)(void* const* pointers, const std::int64_t* arguments, std::byte* local,
                       std::int64_t first, std::int64_t end);

/// The places in `pointers`. The kernel's buffers follow these.
enum PointerSlot : std::uint8_t { kStatusSlot, kSharedSlot, kPackedSlot, kFirstBufferSlot };

/// The Entry of each phase, and the one that fills the memory of kPackedSlot.
inline std::string phase_symbol(int phase) { return "phase" + std::to_string(phase); }
inline constexpr const char* kPackSymbol = "pack";

}  // namespace andon::codegen::cpu
