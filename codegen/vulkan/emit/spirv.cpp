// Compiles GLSL to SPIR-V with glslang, and validates and disassembles it with SPIRV-Tools.
#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>

#include "codegen/vulkan/emit/shader.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

// glslang's initialisation is reference-counted, so a host program that also uses it is not
// disturbed. It is never finalised, since another thread may be compiling while the process exits.
void initialise_glslang() {
  static const bool kReady = glslang::InitializeProcess();
  ensure(kReady, "glslang did not start");
}

spv_target_env environment(const GpuTarget& target) {
  return target.vulkan_minor >= 3 ? SPV_ENV_VULKAN_1_3 : SPV_ENV_VULKAN_1_2;
}

// Inlines every function. The optimiser's full set of passes takes thirty times as long, and gains
// little more.
std::vector<std::uint32_t> optimised(const GpuTarget& target,
                                     const std::vector<std::uint32_t>& spirv) {
  spvtools::Optimizer optimizer(environment(target));
  optimizer.RegisterPass(spvtools::CreateMergeReturnPass())
      .RegisterPass(spvtools::CreateInlineExhaustivePass())
      .RegisterPass(spvtools::CreateEliminateDeadFunctionsPass())
      .RegisterPass(spvtools::CreatePrivateToLocalPass())
      .RegisterPass(spvtools::CreateLocalSingleBlockLoadStoreElimPass())
      .RegisterPass(spvtools::CreateLocalSingleStoreElimPass());
  spvtools::OptimizerOptions options;
  options.set_run_validator(false);
  std::vector<std::uint32_t> result;
  // Optimising is optional, so a module that the optimiser can't handle is used as it is.
  return optimizer.Run(spirv.data(), spirv.size(), &result, options) ? result : spirv;
}

void validate(const GpuTarget& target, const std::vector<std::uint32_t>& spirv) {
  spvtools::SpirvTools tools(environment(target));
  std::string messages;
  tools.SetMessageConsumer([&](spv_message_level_t, const char*, const spv_position_t&,
                               const char* message) { messages += cat(message, '\n'); });
  const bool valid = tools.Validate(spirv);
  ensure(valid, "a generated shader is not valid SPIR-V:\n", messages);
}

}  // namespace

std::vector<std::uint32_t> compile_glsl(const GpuTarget& target, std::string_view glsl) {
  constexpr int kVersion = 460;
  constexpr int kVulkanDialect = 100;
  initialise_glslang();
  const bool recent = target.vulkan_minor >= 3;
  const char* text = glsl.data();
  const int length = static_cast<int>(glsl.size());
  glslang::TShader shader(EShLangCompute);
  shader.setStringsWithLengths(&text, &length, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan,
                     kVulkanDialect);
  shader.setEnvClient(glslang::EShClientVulkan,
                      recent ? glslang::EShTargetVulkan_1_3 : glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv,
                      recent ? glslang::EShTargetSpv_1_6 : glslang::EShTargetSpv_1_5);
  TBuiltInResource resources = *GetDefaultResources();
  resources.maxComputeWorkGroupSizeX = target.max_workgroup_threads;
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  const bool parsed = shader.parse(&resources, kVersion, false, rules);
  ensure(parsed, "a generated shader does not compile:\n", shader.getInfoLog());
  glslang::TProgram program;
  program.addShader(&shader);
  const bool linked = program.link(rules);
  ensure(linked, "a generated shader does not link:\n", program.getInfoLog());

  std::vector<std::uint32_t> spirv;
  spv::SpvBuildLogger logger;
  glslang::SpvOptions options;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), spirv, &logger, &options);
  // Every driver has an optimiser of its own, so this one runs only where a skeleton asks for it.
  if (glsl.find("\n#pragma optimize(on)\n") != std::string_view::npos) {
    spirv = optimised(target, spirv);
  }
  validate(target, spirv);
  return spirv;
}

std::string disassemble(std::span<const std::uint32_t> spirv) {
  const spvtools::SpirvTools tools(SPV_ENV_VULKAN_1_3);
  std::string text;
  const bool done = tools.Disassemble(
      spirv.data(), spirv.size(), &text,
      SPV_BINARY_TO_TEXT_OPTION_INDENT | SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES);
  ensure(done, "a shader can't be disassembled");
  return text;
}

}  // namespace andon::codegen::vulkan
