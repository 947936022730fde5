// How the runtime passes arguments to a kernel's shaders. There are no descriptor sets: a shader is
// pushed the address of a table of 64-bit words, and finds everything else there.
#pragma once

#include <cstdint>

namespace andon::ir::vulkan_abi {

struct PushConstants {
  std::uint64_t table = 0;  ///< The device address of the argument table, a multiple of 8.
  std::int64_t first = 0;   ///< `first`, `end` and `pass` are copied from the dispatch's Grid.
  std::int64_t end = 0;
  std::int64_t pass = 0;  ///< Below 2^32: shaders use its high word as a zero that no driver knows.
};

/// The words of the argument table, which all of a kernel's shaders read. The dispatch's arguments
/// follow the buffers, and end the table.
enum TableSlot : std::uint8_t {
  kStatusSlot,       ///< The address of the kernel's first status word. Those are 32 bits wide.
  kWorkspaceSlot,    ///< The address of the workspace, a multiple of 16. It may hold anything.
  kFirstBufferSlot,  ///< The address of each of the kernel's buffers.
};

}  // namespace andon::ir::vulkan_abi
