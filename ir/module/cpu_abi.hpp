// How the runtime calls a kernel's machine code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace andon::ir::cpu_abi {

/// Runs the tasks from `first` up to `end`. `arguments` are the dispatch's, and `local` is memory
/// that only this thread uses, aligned to a cache line.
using Entry = void (*)(void* const* pointers, const std::int64_t* arguments, std::byte* local,
                       std::int64_t first, std::int64_t end);

/// What `pointers` holds: the kernel's first status word, the workspace that all threads share, the
/// packed operand, and then each of the kernel's buffers.
enum PointerSlot : std::uint8_t { kStatusSlot, kSharedSlot, kPackedSlot, kFirstBufferSlot };

/// The name of each phase's Entry.
inline std::string phase_symbol(int phase) { return "phase" + std::to_string(phase); }
/// The name of the Entry that fills the memory of kPackedSlot. It has one task.
inline constexpr const char* kPackSymbol = "pack";

}  // namespace andon::ir::cpu_abi
