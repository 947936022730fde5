// Emits the shader of a scan kernel.
#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/thread_groups.hpp"

namespace andon::codegen::vulkan {

std::vector<Shader> emit_shaders(const ShaderContext& context, const ScanCode& code) {
  const ir::Kernel& kernel = context.kernel;
  const ThreadGroups& groups = code.groups;
  const auto& body = std::get<ir::ScanBody>(kernel.body);
  const ir::Type type = kernel.expr[body.term.value].type;
  const int axis = kernel.rank() - 1;
  const int run = groups.lanes * groups.chunks;
  ShaderWriter writer(context);
  writer.define("Sum", glsl_type(type));
  writer.define("Partial", partial_reference(type));
  writer.define("RUN", run);
  write_thread_groups(writer, groups, /*shuffles=*/false);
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
  writer.file("shaders/scan/scan.comp");
  return {writer.finish({}, groups.threads)};
}

}  // namespace andon::codegen::vulkan
