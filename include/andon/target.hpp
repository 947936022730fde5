// Descriptions of the machines that Andon generates code for, and of the devices that are present.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "andon/dtype.hpp"

namespace andon {

struct CpuTarget {
  std::string arch;      ///< "x86-64" or "aarch64".
  std::string model;     ///< LLVM's name for the processor or the level.
  std::string features;  ///< LLVM's feature list, added to the model's own.
  int vector_bytes = 16;
  int vector_registers = 16;
  bool fma = false;
  bool bf16_dot = false;
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l2_bytes = 512 << 10;
  std::int64_t l3_bytes = 8 << 20;
  /// One instruction adds four products of bytes to each 32-bit lane: VNNI, or NEON's SDOT.
  bool integer_dot = false;
  /// Intel's AMX multiplies tiles of bf16 and of bytes. It is only used with vectors of 64 bytes.
  bool amx = false;
  bool operator==(const CpuTarget&) const = default;
};

/// A cooperative-matrix product at subgroup scope that accumulates in f32.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
  DType operand = f16;
  bool operator==(const MatrixShape&) const = default;
};

/// A subgroup size that a GPU offers, and what a kernel of that size may use.
struct SubgroupSize {
  int size = 32;
  int registers = 64;  ///< The 32-bit registers of each thread.
  int max_workgroup_threads = 1024;
  bool operator==(const SubgroupSize&) const = default;
};

/// Rough figures for one of a GPU's compute units. They steer schedules and never change what is
/// valid. The defaults are an NVIDIA H100's.
struct ComputeUnit {
  int cache_line_bytes = 128;
  int registers = 64 << 10;
  /// A workgroup that is large enough to hide the cost of its launch, and small enough that several
  /// share a compute unit.
  int default_threads = 256;

  // The resident threads that keep it busy, for each kind of kernel.
  int row_threads = 1024;
  int skinny_matmul_threads = 480;
  int attention_threads = 256;

  // Throughputs, per clock.
  int matrix_multiply_adds = 1400;
  int plain_multiply_adds = 128;
  int shared_bytes = 128;
  int cache_bytes = 48;
  int stored_results = 4;

  // Latencies, in clocks.
  int load_latency = 450;
  int workgroup_latency = 2500;
  int dispatch_latency = 5000;

  /// Where a thread's eight elements of an accumulator fragment are expected to lie. Each bit of an
  /// element's number moves it so many places, counted along the rows. Shaders check this before
  /// they rely on it. Zeros expect nothing.
  std::array<int, 3> fragment_steps{};
  bool operator==(const ComputeUnit&) const = default;
};

struct GpuTarget {
  int vulkan_minor = 3;  ///< Vulkan 1.2 takes SPIR-V 1.5, and later versions 1.6.
  int subgroup_size = 32;
  /// Whether a pipeline can require full subgroups of exactly `subgroup_size`, or of one of
  /// `subgroup_sizes`, and shuffle values within them.
  bool pins_subgroup_size = true;
  int compute_units = 32;  ///< An estimate where the driver doesn't say.
  int max_workgroup_threads = 1024;
  std::int64_t shared_bytes = 32 << 10;
  std::array<std::int64_t, 3> max_workgroups{65535, 65535, 65535};
  std::int64_t max_binding_bytes = std::int64_t{1} << 32;
  std::int64_t max_allocation_bytes = std::int64_t{1} << 32;
  /// The iterations after which the driver ends an invocation's loops; 0 when it never does.
  std::int64_t max_loop_iterations = 0;
  bool preserves_inf_nan = true;  ///< SignedZeroInfNanPreserve can be requested for f32.
  /// f16 arithmetic exists, and RoundingModeRTE can be requested for it.
  bool rounds_f16_to_even = false;
  std::vector<MatrixShape> matrix_shapes;
  /// NV_cooperative_matrix2 can reduce a fragment's rows, and turn an accumulator into an operand.
  bool matrix2 = false;
  bool integer_dot = false;  ///< Shaders can take the dot product of four packed bytes.
  /// The sizes among which each kernel picks. Unless `subgroup_size` is one of them, kernels use
  /// only that, and its registers are guessed.
  std::vector<SubgroupSize> subgroup_sizes{};
  /// The driver runs `matrix_shapes` as plain arithmetic, so kernels don't use them.
  bool emulates_matrices = false;
  bool shares_host_memory = false;  ///< It is integrated: its memory is the host's.
  bool software = false;            ///< It runs shaders on the CPU.
  bool storage_8bit = true;         ///< Shaders can load and store single bytes.
  bool storage_16bit = true;
  /// A call that is estimated to take more clocks than this is split into several submissions, so
  /// that the system doesn't take the GPU for hung. 0 never splits.
  std::int64_t max_submission_clocks = 250'000'000;
  ComputeUnit unit{};
  bool operator==(const GpuTarget&) const = default;
};

enum class Backend : std::uint8_t { cpu, vulkan, reference };

/// All that the planner and the code generators know of a machine. It is plain data: code can be
/// generated for hardware that isn't here, and any limit can be lowered.
struct Target {
  std::string name;
  Backend backend = Backend::cpu;
  CpuTarget cpu;
  GpuTarget gpu;
  bool operator==(const Target&) const = default;
};

/// Takes "host", "x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-amx", "aarch64", "vulkan-plain",
/// "vulkan-coopmat", "vulkan-coopmat2", "vulkan-intel-xe", "vulkan-amd-rdna3", or the path of a
/// file saved from `andon devices --json`.
Target find_target(std::string_view name_or_file);

struct DeviceInfo {
  std::string id;  ///< What `Options::device` takes: "cpu", "vulkan:0", "reference".
  std::string name;
  std::string driver;
  bool hardware_gpu = false;
  std::string unusable;  ///< Why Andon can't run on it; empty when it can.
  Target target;
};

/// The CPU, every Vulkan device, and the reference interpreter.
std::vector<DeviceInfo> devices();
/// The description that `andon devices --json` prints and `find_target` reads.
std::string to_json(const std::vector<DeviceInfo>& devices);

/// The Target of `device`, restricted to the features of the named `target` when one is given.
/// It is an error when the device can't run that target.
Target device_target(std::string_view device, std::string_view target = {});

}  // namespace andon
