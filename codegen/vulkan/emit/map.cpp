// Emits the shader of a map kernel.
#include <numeric>

#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/shader_writer.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

std::vector<int> axes_before_last(const ir::Kernel& kernel) {
  std::vector<int> axes(kernel.extents.size() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<Operand> prefetched_operands(const ShaderWriter& writer, const MapCode& code) {
  std::vector<Operand> operands;
  operands.reserve(code.prefetched_loads.size());
  for (const ir::ExprId id : code.prefetched_loads) operands.push_back(writer.value(id));
  return operands;
}

void write_direct(ShaderWriter& writer, int chunks, Function body) {
  const ir::Kernel& kernel = writer.kernel();
  const std::vector<int> row_axes = axes_before_last(kernel);
  writer.define("ROWS", writer.extent_product(row_axes));
  writer.flag("ONE_ROW", row_axes.empty());
  writer.define("CHUNKS", chunks);
  writer.flag("PREFETCHES", !body.inputs.empty());
  if (!row_axes.empty()) writer.unflatten("locate_row", row_axes);

  std::string arrays;
  std::string arguments;
  for (const Operand& load : body.inputs) {
    arrays += cat(glsl_type(load.type), " cached", load.id, "[CHUNKS][LANES];\n");
    arguments += cat(", cached", load.id, "[chunk]");
  }
  if (!body.inputs.empty()) {
    writer.function(
        {.name = "loads", .outputs = body.inputs, .axis = body.axis, .lanes = body.lanes});
    writer.text(cat(arrays, "void prefetch(Position at, int chunk) { loads(at", arguments, "); }"));
  }
  body.clipped = !kernel.extents.back().is_multiple_of(body.lanes);
  writer.function(body);
  writer.text(cat("void compute(Position at, int chunk) { body(at", arguments, "); }"));
  writer.file("shaders/map/map.comp");
}

void write_tiled(ShaderWriter& writer, const TransposeTile& tile, const Function& body) {
  const ir::Kernel& kernel = writer.kernel();
  writer.define("ROW_AXIS", tile.axis);
  writer.define("ROWS", writer.dim(kernel.extents[static_cast<std::size_t>(tile.axis)]));
  writer.define("TILE_ROWS", tile.rows);
  writer.define("TILE_COLUMNS", tile.columns);
  writer.define("TILE_LANES", tile.lanes);
  std::vector<int> plane_axes = axes_before_last(kernel);
  std::erase(plane_axes, tile.axis);
  writer.unflatten("locate_plane", plane_axes);
  writer.function(
      {.name = "loads", .outputs = body.inputs, .axis = tile.axis, .lanes = tile.lanes});
  writer.function(body);

  std::string tiles =
      "// Columns are padded by one element so that a row's reads fall in different banks.\n";
  std::string arguments;
  std::string before_loads;
  std::string after_loads;
  std::string before_body;
  for (const Operand& load : body.inputs) {
    const std::string_view type = glsl_type(load.type);
    const std::string array = cat("tile", load.id);
    const std::string run = cat("run", load.id);
    tiles += cat("shared ", type, ' ', array, "[TILE_COLUMNS][", tile.pitch(), "];\n");
    arguments += ", " + run;
    before_loads += cat("  ", type, ' ', run, "[TILE_LANES];\n");
    after_loads += cat("  [[unroll]] for (int e = 0; e < TILE_LANES; ++e) ", array,
                       "[column][row + e] = ", run, "[e];\n");
    before_body +=
        cat("  ", type, ' ', run, "[LANES];\n  [[unroll]] for (int e = 0; e < LANES; ++e) ", run,
            "[e] = ", array, "[column + e][row];\n");
  }
  writer.text(tiles);
  writer.text(cat("void prefetch(Position at, int row, int column) {\n", before_loads, "  loads(at",
                  arguments, ");\n", after_loads, "}"));
  writer.text(cat("void compute(Position at, int row, int column) {\n", before_body, "  body(at",
                  arguments, ");\n}"));
  writer.file("shaders/map/transpose.comp");
}

}  // namespace

std::vector<Shader> emit_shaders(const ShaderContext& context, const MapCode& code) {
  const ir::Kernel& kernel = context.kernel;
  const MapCandidate& layout = code.layout;
  ShaderWriter writer(context);
  writer.define("COLUMNS", writer.dim(kernel.extents.back()));
  writer.define("LANES", layout.lanes);
  const Function body{.name = "body",
                      .inputs = prefetched_operands(writer, code),
                      .effects = std::get<ir::MapBody>(kernel.body).body.effects,
                      .axis = kernel.rank() - 1,
                      .lanes = layout.lanes};
  if (layout.tile) {
    write_tiled(writer, *layout.tile, body);
  } else {
    write_direct(writer, layout.chunks, body);
  }
  return {writer.finish({}, layout.threads)};
}

}  // namespace andon::codegen::vulkan
