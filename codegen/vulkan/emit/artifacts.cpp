// A kernel's shaders as files for `andon dump`, with a description of how to launch them.
#include <cstring>
#include <nlohmann/json.hpp>

#include "codegen/artifact.hpp"
#include "codegen/vulkan/emit/shader.hpp"
#include "ir/module/vulkan_abi.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using vulkan::Shader;
using Json = nlohmann::ordered_json;

std::string stem(const Shader& shader) { return shader.name.empty() ? "" : "." + shader.name; }

Json describe_table(const ir::Kernel& kernel, const Schedule& schedule, ir::Parameters parameters) {
  Json table = Json::array();
  table.push_back(
      {{"holds", "status address"},
       {"bytes", kernel.guards * sizeof(std::uint32_t)},
       {"note", "32-bit words, zeroed by the caller; a guard that trips sets its own"}});
  table.push_back(
      {{"holds", "workspace address"}, {"bytes", schedule.workspace_bytes}, {"alignment", 16}});
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    table.push_back({{"holds", "buffer address"},
                     {"name", buffer.label},
                     {"dtype", to_string(buffer.dtype)},
                     {"access", buffer.written ? "write" : "read"},
                     {"alignment", buffer.aligned ? 16 : size_of(buffer.dtype)}});
  }
  for (const std::int64_t value : parameters) {
    table.push_back({{"holds", "parameter"}, {"value", value}});
  }
  for (const std::int64_t value : schedule.gpu->arguments) {
    table.push_back({{"holds", "schedule value"}, {"value", value}});
  }
  return table;
}

Json describe_dispatches(const GpuTarget& target, const vulkan::GpuChoices& choices) {
  Json dispatches = Json::array();
  for (const ir::Grid& grid : vulkan::make_grids(target, choices.passes)) {
    dispatches.push_back(
        {{"shader", grid.shader},
         {"barrier_before", grid.waits},
         {"workgroups", grid.groups},
         {"push", {{"first", grid.first}, {"end", grid.end}, {"pass", grid.pass}}}});
  }
  return dispatches;
}

}  // namespace

std::vector<Artifact> vulkan_artifacts(const Target& target, const ir::Kernel& kernel,
                                       const Schedule& schedule, ir::Parameters parameters) {
  std::vector<Artifact> artifacts;
  Json shaders = Json::array();
  for (const Shader& shader : vulkan::generate_shaders(target, kernel, schedule)) {
    const std::vector<std::uint32_t> spirv = vulkan::compile_glsl(target.gpu, shader.glsl);
    std::string bytes(spirv.size() * sizeof(std::uint32_t), '\0');
    std::memcpy(bytes.data(), spirv.data(), bytes.size());
    artifacts.push_back({stem(shader) + ".comp", shader.glsl});
    artifacts.push_back({stem(shader) + ".spv", std::move(bytes)});
    artifacts.push_back({stem(shader) + ".spvasm", vulkan::disassemble(spirv)});
    shaders.push_back({{"file_suffix", stem(shader) + ".spv"},
                       {"entry_point", "main"},
                       {"threads", shader.threads},
                       {"required_subgroup_size",
                        shader.subgroup_size == 0 ? Json() : Json(shader.subgroup_size)}});
  }
  const Json launch = {
      {"skeleton", ir::skeleton_name(kernel)},
      {"method", schedule.method},
      {"vulkan", target.gpu.vulkan_minor >= 3 ? "1.3" : "1.2"},
      {"shaders", shaders},
      {"push_constants",
       {{"bytes", sizeof(ir::vulkan_abi::PushConstants)},
        {"words", {"table", "first", "end", "pass"}},
        {"note", "64-bit words; table is the device address of the 64-bit words listed below"}}},
      {"table", describe_table(kernel, schedule, parameters)},
      {"dispatches", describe_dispatches(target.gpu, *schedule.gpu)}};
  artifacts.push_back(
      {".launch.json", launch.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'});
  return artifacts;
}

}  // namespace andon::codegen
