// Emits the shader of a map kernel.
#include <numeric>

#include "codegen/vulkan/emit/function_printer.hpp"
#include "codegen/vulkan/emit/glsl_text.hpp"
#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/shader_writer.hpp"
#include "ir/module/vulkan_abi.hpp"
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

/// Defines what map.comp needs, apart from its functions `compute` and `prefetch`.
void write_rows(ShaderWriter& writer, int chunks, bool prefetches) {
  const std::vector<int> row_axes = axes_before_last(writer.kernel());
  writer.define("ROWS", writer.extent_product(row_axes));
  writer.flag("ONE_ROW", row_axes.empty());
  writer.define("CHUNKS", chunks);
  writer.flag("PREFETCHES", prefetches);
  if (!row_axes.empty()) writer.unflatten("locate_row", row_axes);
}

/// The statements that run a piece's body, which is among those from `first` up to `end`.
std::string branch_to_body(const PieceCode& code, const PieceBodies& bodies, int first, int end) {
  if (const int middle = (first + end) / 2; middle > first) {
    return cat("if (number < ", middle, ") {\n",
               indented(branch_to_body(code, bodies, first, middle)), "} else {\n",
               indented(branch_to_body(code, bodies, middle, end)), "}\n");
  }
  std::string text;
  int column = PieceCode::kLoads;
  for (const int buffer : bodies.loaded_buffers(first)) {
    if (!code.bodies[static_cast<std::size_t>(first)].shared) break;
    text += cat(buffer_name(bodies.kernel, buffer), " = moved_buffer(piece, ", column, ");\n");
    column += 2;
  }
  return cat(text, "body", first, "(at);\n");
}

void write_pieces(ShaderWriter& writer, const PieceCode& code, const PieceBodies& bodies,
                  int lanes) {
  write_rows(writer, 1, false);
  writer.define("PIECES", code.count);
  writer.flag("FEW_PIECES", code.count <= kFewPieces);
  writer.define("PIECE_AXIS", code.axis);
  writer.define("PIECE_TABLE", writer.first_argument_word());
  writer.define("PIECE_WORDS", code.row_words);
  writer.define("PIECE_END", PieceCode::kEnd);
  writer.define("PIECE_BODY", PieceCode::kBody);
  writer.define("FIRST_BUFFER", ir::vulkan_abi::kFirstBufferSlot);
  const int count = static_cast<int>(bodies.hooks.size());
  for (int body = 0; body < count; ++body) {
    writer.function({.name = cat("body", body),
                     .effects = bodies.hooks[static_cast<std::size_t>(body)].effects,
                     .axis = bodies.kernel.rank() - 1,
                     .lanes = lanes});
  }
  writer.file("shaders/map/piece_table.glsl");
  writer.text(cat("void run_body(Position at, int piece, int number) {\n",
                  indented(branch_to_body(code, bodies, 0, count)), "}"));
  writer.text(
      "void compute(Position at, int chunk) {\n  int piece = piece_at(at[PIECE_AXIS]);\n"
      "  run_body(at, piece, body_of(piece));\n}");
  writer.file("shaders/map/map.comp");
}

void write_direct(ShaderWriter& writer, int chunks, Function body) {
  const ir::Kernel& kernel = writer.kernel();
  write_rows(writer, chunks, !body.inputs.empty());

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
  std::optional<PieceBodies> bodies;
  if (code.pieces) bodies = derive_bodies(kernel, *code.pieces);
  ShaderWriter writer(
      {context.target, bodies ? bodies->kernel : kernel, context.wide_offsets, context.method});
  writer.define("COLUMNS", writer.dim(kernel.extents.back()));
  writer.define("LANES", layout.lanes);
  const Function body{.name = "body",
                      .inputs = prefetched_operands(writer, code),
                      .effects = std::get<ir::MapBody>(kernel.body).body.effects,
                      .axis = kernel.rank() - 1,
                      .lanes = layout.lanes};
  if (bodies) {
    write_pieces(writer, *code.pieces, *bodies, layout.lanes);
  } else if (layout.tile) {
    write_tiled(writer, *layout.tile, body);
  } else {
    write_direct(writer, layout.chunks, body);
  }
  return {writer.finish({}, layout.threads)};
}

}  // namespace andon::codegen::vulkan
