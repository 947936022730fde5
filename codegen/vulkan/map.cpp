// The map skeleton's shader.
#include <numeric>

#include "codegen/planner/gpu_map.hpp"
#include "codegen/vulkan/scalar_glsl.hpp"
#include "codegen/vulkan/shader_writer.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace {

using ir::cat;
using planner::GpuMapChoices;

std::vector<int> axes_before_last(const ir::Kernel& kernel) {
  std::vector<int> axes(kernel.extents.size() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<Operand> early_operands(const ShaderWriter& writer, const GpuMapChoices& choices) {
  std::vector<Operand> operands;
  operands.reserve(choices.early_loads.size());
  for (const ir::ExprId id : choices.early_loads) operands.push_back(writer.value(id));
  return operands;
}

void write_direct(ShaderWriter& writer, const GpuMapChoices& choices, Function body) {
  const ir::Kernel& kernel = writer.kernel();
  const std::vector<int> row_axes = axes_before_last(kernel);
  writer.define("ROWS", writer.extent_product(row_axes));
  writer.define("ONE_ROW", row_axes.empty() ? 1 : 0);
  writer.define("CHUNKS", choices.chunks);
  writer.define("FETCHES", body.inputs.empty() ? 0 : 1);
  if (!row_axes.empty()) writer.unflatten("locate_row", row_axes);

  std::string arrays;
  std::string arguments;
  for (const Operand& load : body.inputs) {
    arrays += cat(glsl_type(load.type), " kept", load.id, "[CHUNKS][LANES];\n");
    arguments += cat(", kept", load.id, "[chunk]");
  }
  if (!body.inputs.empty()) {
    writer.function(
        {.name = "loads", .outputs = body.inputs, .axis = body.axis, .lanes = body.lanes});
    writer.text(cat(arrays, "void fetch(Position at, int chunk) { loads(at", arguments, "); }"));
  }
  body.clipped = !kernel.extents.back().is_multiple_of(body.lanes);
  writer.function(body);
  writer.text(cat("void finish(Position at, int chunk) { body(at", arguments, "); }"));
  writer.file("shaders/map.comp");
}

void write_tiled(ShaderWriter& writer, const GpuMapChoices& choices, const Function& body) {
  const ir::Kernel& kernel = writer.kernel();
  writer.define("ROW_AXIS", choices.tile_axis);
  writer.define("ROWS", writer.dim(kernel.extents[static_cast<std::size_t>(choices.tile_axis)]));
  writer.define("TILE_ROWS", choices.tile_rows);
  writer.define("TILE_COLUMNS", choices.tile_columns);
  writer.define("TILE_LANES", choices.tile_lanes);
  std::vector<int> plane_axes = axes_before_last(kernel);
  std::erase(plane_axes, choices.tile_axis);
  writer.unflatten("locate_plane", plane_axes);
  writer.function({.name = "loads",
                   .outputs = body.inputs,
                   .axis = choices.tile_axis,
                   .lanes = choices.tile_lanes});
  writer.function(body);

  std::string tiles =
      "// Columns are padded by one element so that a row's reads fall in different banks.\n";
  std::string arguments;
  std::string before_loads;
  std::string after_loads;
  std::string before_body;
  for (const Operand& load : body.inputs) {
    const std::string_view type = glsl_type(load.type);
    const std::string tile = cat("tile", load.id);
    const std::string run = cat("run", load.id);
    tiles += cat("shared ", type, ' ', tile, "[TILE_COLUMNS][TILE_ROWS + 1];\n");
    arguments += ", " + run;
    before_loads += cat("  ", type, ' ', run, "[TILE_LANES];\n");
    after_loads += cat("  [[unroll]] for (int e = 0; e < TILE_LANES; ++e) ", tile,
                       "[column][row + e] = ", run, "[e];\n");
    before_body +=
        cat("  ", type, ' ', run, "[LANES];\n  [[unroll]] for (int e = 0; e < LANES; ++e) ", run,
            "[e] = ", tile, "[column + e][row];\n");
  }
  writer.text(tiles);
  writer.text(cat("void fetch(Position at, int row, int column) {\n", before_loads, "  loads(at",
                  arguments, ");\n", after_loads, "}"));
  writer.text(cat("void finish(Position at, int row, int column) {\n", before_body, "  body(at",
                  arguments, ");\n}"));
  writer.file("shaders/map_tile.comp");
}

}  // namespace

std::vector<Shader> map_shaders(const Target& target, const ir::Kernel& kernel,
                                const planner::Schedule& schedule) {
  const auto& choices = static_cast<const GpuMapChoices&>(*schedule.gpu);
  ShaderWriter writer(target, kernel, schedule);
  writer.define("COLUMNS", writer.dim(kernel.extents.back()));
  writer.define("LANES", choices.lanes);
  const Function body{.name = "body",
                      .inputs = early_operands(writer, choices),
                      .effects = std::get<ir::MapBody>(kernel.body).body.effects,
                      .axis = kernel.rank() - 1,
                      .lanes = choices.lanes};
  if (choices.tile_axis >= 0) {
    write_tiled(writer, choices, body);
  } else {
    write_direct(writer, choices, body);
  }
  return {writer.finish({}, choices.threads)};
}

}  // namespace andon::codegen
