#include "codegen/vulkan/emit/shader.hpp"

#include <variant>

namespace andon::codegen::vulkan {

std::vector<Shader> generate_shaders(const Target& target, const ir::Kernel& kernel,
                                     const Schedule& schedule) {
  const GpuTarget gpu = narrowed_to(target.gpu, schedule.gpu->share);
  const ShaderContext context{gpu, kernel, schedule.wide_offsets, schedule.method};
  return std::visit([&](const auto& code) { return emit_shaders(context, code); },
                    schedule.gpu->code);
}

}  // namespace andon::codegen::vulkan
