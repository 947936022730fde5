// The scan skeleton's shader.
#include "codegen/vulkan/scalar_glsl.hpp"
#include "codegen/vulkan/teams.hpp"

namespace andon::codegen {

std::vector<Shader> scan_shaders(const Target& target, const ir::Kernel& kernel,
                                 const planner::Schedule& schedule) {
  const auto& teams = static_cast<const planner::GpuTeams&>(*schedule.gpu);
  const auto& body = std::get<ir::ScanBody>(kernel.body);
  const ir::Type type = kernel.expr[body.term.value].type;
  const int axis = kernel.rank() - 1;
  const int run = teams.lanes * teams.chunks;
  ShaderWriter writer(target, kernel, schedule);
  writer.define("Sum", glsl_type(type));
  writer.define("Cell", cell_type(type));
  writer.define("RUN", run);
  write_teams(writer, teams, false);
  writer.function({.name = "terms",
                   .outputs = {writer.value(body.term.value)},
                   .effects = body.term.effects,
                   .axis = axis,
                   .lanes = run,
                   .clipped = true});
  writer.function({.name = "store",
                   .inputs = {writer.result(ir::ScanBody::kResult, type)},
                   .effects = body.store.effects,
                   .axis = axis,
                   .lanes = run,
                   .clipped = true});
  writer.file("shaders/scan.comp");
  return {writer.finish({}, teams.threads)};
}

}  // namespace andon::codegen
