// From a scheduled kernel to compute shaders, and the arguments that those take.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/planner/gpu_choices.hpp"

namespace andon::codegen {

/// The push constants of every shader. There are no descriptor sets.
struct PushConstants {
  std::uint64_t table = 0;  ///< The address of the kernel's ArgumentTable, a multiple of 8.
  std::int64_t first = 0;   ///< As in GpuDispatch.
  std::int64_t end = 0;
  std::int64_t pass = 0;  ///< The place in GpuChoices::passes, for a shader that runs in several.
};

/// Places in the table of 64-bit words that all of a kernel's shaders read.
struct ArgumentTable {
  /// The address of the kernel's first status word. The words are 32 bits wide.
  static constexpr int kStatus = 0;
  /// The address of Schedule::workspace_bytes of memory, a multiple of 16, with any content.
  static constexpr int kWorkspace = 1;
  /// The address of each of the kernel's buffers.
  static constexpr int kBuffers = 2;

  explicit ArgumentTable(const ir::Kernel& kernel)
      : parameters(kBuffers + static_cast<int>(kernel.buffers.size())),
        extras(parameters + kernel.parameters) {}
  int parameters;  ///< The value of each of the kernel's parameters.
  int extras;      ///< GpuChoices::extras, which end the table.
};

struct Shader {
  std::string name;  ///< Empty for a kernel's main shader; else a word, such as "merge".
  std::string glsl;  ///< Complete, with no includes.
  int threads = 1;
  /// When not 0, the pipeline must require full subgroups of exactly this size.
  int subgroup_size = 0;
};

/// The shaders that the schedule's passes name. They depend only on the Target, the kernel and the
/// schedule's variant. This is quick beside `compile_glsl`.
std::vector<Shader> generate_shaders(const Target& target, const ir::Kernel& kernel,
                                     const planner::Schedule& schedule);

/// Validated SPIR-V, whose entry point is "main". Thread-safe.
std::vector<std::uint32_t> compile_glsl(const GpuTarget& target, std::string_view glsl);
std::string disassemble(std::span<const std::uint32_t> spirv);

/// What `generate_shaders` calls, by the kernel's skeleton.
std::vector<Shader> map_shaders(const Target& target, const ir::Kernel& kernel,
                                const planner::Schedule& schedule);
std::vector<Shader> reduce_shaders(const Target& target, const ir::Kernel& kernel,
                                   const planner::Schedule& schedule);
std::vector<Shader> scan_shaders(const Target& target, const ir::Kernel& kernel,
                                 const planner::Schedule& schedule);
std::vector<Shader> matmul_shaders(const Target& target, const ir::Kernel& kernel,
                                   const planner::Schedule& schedule);
std::vector<Shader> attention_shaders(const Target& target, const ir::Kernel& kernel,
                                      const planner::Schedule& schedule);

}  // namespace andon::codegen
