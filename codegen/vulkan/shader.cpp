#include "codegen/vulkan/shader.hpp"

namespace andon::codegen {

std::vector<Shader> generate_shaders(const Target& target, const ir::Kernel& kernel,
                                     const planner::Schedule& schedule) {
  const auto& body = kernel.body;
  if (std::holds_alternative<ir::MapBody>(body)) return map_shaders(target, kernel, schedule);
  if (std::holds_alternative<ir::ReduceBody>(body)) return reduce_shaders(target, kernel, schedule);
  if (std::holds_alternative<ir::ScanBody>(body)) return scan_shaders(target, kernel, schedule);
  if (std::holds_alternative<ir::MatmulBody>(body)) return matmul_shaders(target, kernel, schedule);
  return attention_shaders(target, kernel, schedule);
}

}  // namespace andon::codegen
