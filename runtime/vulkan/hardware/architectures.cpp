#include "runtime/vulkan/hardware/architectures.hpp"

#include <algorithm>
#include <array>

namespace andon::runtime::vulkan {
namespace {

// Only NVIDIA's throughputs are measured. The others follow from the width of the hardware, and
// all latencies are NVIDIA's.
constexpr ComputeUnit kNvidiaUnit{.fragment_steps = {1, 8, 128}};
constexpr ComputeUnit kGcnUnit{.cache_line_bytes = 64,
                               .matrix_multiply_adds = 64,
                               .plain_multiply_adds = 64,
                               .cache_bytes = 32};
constexpr ComputeUnit kRdnaUnit{.matrix_multiply_adds = 256, .plain_multiply_adds = 64};
constexpr ComputeUnit kXeUnit{.cache_line_bytes = 64,
                              .registers = 112 << 10,
                              .matrix_multiply_adds = 1024,
                              .cache_bytes = 32};
// Before Xe a compute unit has half as many lanes, and the slower figure is the safe one.
constexpr ComputeUnit kSmallXeUnit{
    .cache_line_bytes = 64, .registers = 112 << 10, .plain_multiply_adds = 64, .cache_bytes = 32};

// An Intel subgroup is one hardware thread, with 128 registers of 8 words, or of 16 from Xe2 on.
constexpr int kXeRegisters = 128 * 8;
// On NVIDIA's and AMD's GPUs a thread's limit is the same at every subgroup size.
constexpr int kAmpleRegisters = 1 << 16;

/// Arc A, and Arrow Lake H. The others of their generation have no matrix units.
bool has_xe_matrix_units(const Chip& chip) {
  return chip.device >> 8 == 0x56 || chip.device >> 4 == 0x4f8 || chip.device == 0x7d51 ||
         chip.device == 0x7dd1;
}

struct ArchitectureRow {
  std::uint32_t vendor;
  bool (*matches)(const Chip&);
  Architecture architecture;
};

constexpr bool any_chip(const Chip& /*chip*/) { return true; }

// The first row that matches counts.
constexpr std::array kArchitectures{
    ArchitectureRow{kNvidia, any_chip, {"NVIDIA", kAmpleRegisters, 255, false, kNvidiaUnit}},
    ArchitectureRow{kAmd,
                    [](const Chip& chip) { return chip.narrowest_subgroup == 64; },
                    {"AMD GCN", kAmpleRegisters, 256, true, kGcnUnit}},
    ArchitectureRow{kAmd,
                    [](const Chip& chip) { return chip.mixed_sign_dot; },
                    {"AMD RDNA 3 or later", kAmpleRegisters, 256, false, kRdnaUnit}},
    ArchitectureRow{kAmd, any_chip, {"AMD RDNA 1 or 2", kAmpleRegisters, 256, true, kRdnaUnit}},
    ArchitectureRow{kIntel,
                    [](const Chip& chip) { return chip.narrowest_subgroup >= 16; },
                    {"Intel Xe2 or later", 2 * kXeRegisters, 128, false, kXeUnit}},
    ArchitectureRow{kIntel,
                    has_xe_matrix_units,
                    {"Intel Xe with matrix units", kXeRegisters, 128, false, kXeUnit}},
    ArchitectureRow{
        kIntel, any_chip, {"Intel Xe or earlier", kXeRegisters, 128, true, kSmallXeUnit}},
};

}  // namespace

int Architecture::thread_registers(int subgroup_size) const {
  return std::min(subgroup_registers / std::max(subgroup_size, 1), most_thread_registers);
}

Architecture architecture_of(const Chip& chip) {
  for (const ArchitectureRow& row : kArchitectures) {
    if (row.vendor == chip.vendor && row.matches(chip)) return row.architecture;
  }
  return {"unknown", kAmpleRegisters, 64};
}

}  // namespace andon::runtime::vulkan
