#include "codegen/vulkan/backend.hpp"

#include "codegen/vulkan/duration.hpp"
#include "codegen/vulkan/emit/shader.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "support/fields.hpp"

// `schedule` is in schedule/candidates.cpp, and the two functions on tilings are in
// schedule/matmul_tilings.cpp.
namespace andon::codegen::vulkan {

std::string code_key(const Target& target, const ir::Kernel& kernel, const Schedule& schedule) {
  return "vulkan " + key_of(target.gpu, schedule.wide_offsets, schedule.variant, kernel.key);
}

ir::Binary emit(const Target& target, const ir::Kernel& kernel, const Schedule& schedule) {
  ir::VulkanCode code;
  for (const Shader& shader : generate_shaders(target, kernel, schedule)) {
    code.shaders.push_back(
        {shader.name, compile_glsl(target.gpu, shader.glsl), shader.threads, shader.subgroup_size});
  }
  return code;
}

void describe_dispatch(const Target& target, const ir::Kernel& kernel, const Schedule& schedule,
                       ir::Parameters parameters, ir::Dispatch& dispatch) {
  const GpuChoices& choices = *schedule.gpu;
  dispatch.arguments.assign(parameters.begin(), parameters.end());
  dispatch.arguments.insert(dispatch.arguments.end(), choices.arguments.begin(),
                            choices.arguments.end());
  dispatch.work = ir::VulkanWork{make_grids(target.gpu, choices.passes),
                                 estimate_clocks(target.gpu, kernel, schedule, parameters)};
}

}  // namespace andon::codegen::vulkan
