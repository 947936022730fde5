// What Vulkan doesn't say about a GPU, by vendor and architecture. Nothing else knows a vendor.
#pragma once

#include <cstdint>
#include <string_view>

#include "andon/target.hpp"

namespace andon::runtime::vulkan {

// The vendors' PCI numbers.
inline constexpr std::uint32_t kAmd = 0x1002;
inline constexpr std::uint32_t kNvidia = 0x10de;
inline constexpr std::uint32_t kIntel = 0x8086;

/// The properties that tell architectures apart.
struct Chip {
  std::uint32_t vendor = 0;
  std::uint32_t device = 0;
  int narrowest_subgroup = 32;
  bool mixed_sign_dot = false;  ///< A dot product of signed with unsigned bytes is accelerated.
};

struct Architecture {
  std::string_view name;
  /// The 32-bit registers that the threads of one subgroup divide among them.
  int subgroup_registers = 0;
  int most_thread_registers = 0;
  bool emulates_matrices = false;  ///< Any matrix shape that its driver lists is emulated.
  ComputeUnit unit{};

  int thread_registers(int subgroup_size) const;
};

/// An unknown chip gets few registers, which is safe on any.
Architecture architecture_of(const Chip& chip);

}  // namespace andon::runtime::vulkan
