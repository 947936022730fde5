// From a scheduled kernel to GLSL compute shaders, and from those to SPIR-V.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/vulkan/schedule/choices.hpp"

namespace andon::codegen::vulkan {

struct Shader {
  std::string name;  ///< Empty for a kernel's main shader; else a word, such as "merge".
  std::string glsl;  ///< Complete, with no includes.
  int threads = 1;
  /// When not 0, the pipeline must require full subgroups of exactly this size.
  int subgroup_size = 0;
};

/// The shaders that the schedule's passes refer to. They depend only on the Target, the kernel and
/// the schedule's variant. This is much quicker than `compile_glsl`.
std::vector<Shader> generate_shaders(const Target& target, const ir::Kernel& kernel,
                                     const Schedule& schedule);

/// Validated SPIR-V, whose entry point is "main". Thread-safe.
std::vector<std::uint32_t> compile_glsl(const GpuTarget& target, std::string_view glsl);
std::string disassemble(std::span<const std::uint32_t> spirv);

/// What an emitter is given besides its skeleton's Code. It leaves out all of the schedule that
/// varies within a variant, so that a shader can't come to depend on that.
struct ShaderContext {
  const GpuTarget& target;
  const ir::Kernel& kernel;
  bool wide_offsets = false;
  std::string_view method;  ///< Only for the comment that heads a shader.
};

/// Each skeleton's emitter.
std::vector<Shader> emit_shaders(const ShaderContext& context, const MapCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const ReduceCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const ScanCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const MatmulCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const AttentionCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const MatvecCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const ScatterCode& code);
std::vector<Shader> emit_shaders(const ShaderContext& context, const SortCode& code);

}  // namespace andon::codegen::vulkan
