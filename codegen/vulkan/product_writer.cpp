#include "codegen/vulkan/product_writer.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/planner/gpu_access.hpp"
#include "codegen/planner/gpu_matmul.hpp"
#include "codegen/vulkan/glsl_text.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace {

using ir::cat;
using planner::kChunkBytes;
using planner::kFloatsInChunk;
using planner::kOperandsInChunk;
using planner::Side;
using planner::StagedTile;

// `write_partial` and `read_partial`, which move a run of floats that is aligned to its length.
std::string partial_access(int run) {
  const bool wide = run % kFloatsInChunk == 0;
  const std::string loop =
      cat("  [[unroll]] for (int e = 0; e < RESULT_RUN; e += ", wide ? 4 : 1, ") {\n    ");
  return cat(
      "void write_partial(uint64_t address, float run[RESULT_RUN]) {\n", loop,
      wide ? "WriteVec4(address + e * 4).value = vec4(run[e], run[e + 1], run[e + 2], run[e + 3]);"
           : "write_f32(address + e * 4, run[e]);",
      "\n  }\n}\n\nvoid read_partial(uint64_t address, out float run[RESULT_RUN]) {\n", loop,
      wide ? "vec4 four = ReadVec4(address + e * 4).value;\n"
             "    run[e] = four.x, run[e + 1] = four.y, run[e + 2] = four.z, run[e + 3] = four.w;"
           : "run[e] = read_f32(address + e * 4);",
      "\n  }\n}\n");
}

}  // namespace

ProductWriter::ProductWriter(const Target& target, const ir::Kernel& kernel,
                             const planner::Schedule& schedule, int batch_axes)
    : ShaderWriter(target, kernel, schedule),
      choices_(static_cast<const planner::ProductChoices&>(*schedule.gpu)) {
  std::vector<int> axes(static_cast<std::size_t>(batch_axes));
  std::iota(axes.begin(), axes.end(), 0);
  define("BATCHES", extent_product(axes));
  unflatten("place_batch", axes);
  const bool compact = planner::wants_compact_code(target.gpu);
  flag("COMPACT", compact);
  define("UNROLL", compact ? "[[dont_unroll]]" : "[[unroll]]");
  define("AT_ONCE", compact ? 1 : 8);
  flag("MAY_SPLIT", choices_.may_split);
  if (choices_.may_split) {
    schedule_value("splits", planner::ProductChoices::kSplits);
  } else {
    define("splits", 1);
  }
  schedule_value("blocks_per_split", planner::ProductChoices::kBlocksPerSplit);

  define("Chunk", choices_.fragment ? "uvec4" : "vec4");
  define("CHUNK", choices_.fragment ? kOperandsInChunk : kFloatsInChunk);
  if (!choices_.fragment) return;
  const MatrixShape& shape = *choices_.fragment;
  define("FRAGMENT_M", shape.m);
  define("FRAGMENT_N", shape.n);
  define("FRAGMENT_K", shape.k);
  define("Operand", shape.operand == f16 ? "float16_t" : "bfloat16_t");
  define("pack_operand", cat("pack_", shape.operand));
  define("Left", "coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>");
  define("Right", "coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>");
}

const ir::Dim& ProductWriter::extent(int axis) const {
  return kernel().extents[static_cast<std::size_t>(axis)];
}

void ProductWriter::axis(std::string_view name, std::string_view extent_name, int axis) {
  define(cat(name, "_AXIS"), axis);
  define(extent_name, dim(extent(axis)));
}

void ProductWriter::schedule_value(std::string_view name, int slot) {
  if (choices_.fixed) {
    define(name, dim({.value = choices_.extras[static_cast<std::size_t>(slot)]}));
  } else {
    extra(name, slot);
  }
}

bool ProductWriter::has_edge(Side side) const {
  return !extent(side.axis).is_multiple_of(side.size);
}

void ProductWriter::run_reader(std::string_view name, const ir::Hook& hook, const StagedTile& tile,
                               int lanes, bool edges_only) {
  const bool checks_line = has_edge(tile.lines);
  function({.name = cat(name, checks_line ? "_hook" : "_run"),
            .outputs = {value(hook.value)},
            .effects = hook.effects,
            .axis = tile.run.axis,
            .lanes = lanes,
            .clipped = edges_only || has_edge(tile.run),
            .edges_only = edges_only});
  if (!checks_line) return;
  text(cat("void ", name, "_run(Position at, out float run[", lanes, "]) {\n",
           "  [[unroll]] for (int e = 0; e < ", lanes, "; ++e) run[e] = 0.0;\n", "  if (at[",
           tile.lines.axis, "] < ", dim(extent(tile.lines.axis)), ") ", name,
           "_hook(at, run);\n}\n"));
}

void ProductWriter::chunk_reader(std::string_view name, const ir::Hook& hook,
                                 const StagedTile& tile) {
  const int lanes = choices_.fragment ? kOperandsInChunk : kFloatsInChunk;
  const std::string head = cat("Chunk ", name, "_chunk(Position at, int down) {\n");
  std::string body = cat("  at[", tile.lines.axis, "] += down;\n");

  // A chunk that is whole, aligned and of the right type is copied as it is.
  const int axis = tile.run.axis;
  const DType type = choices_.fragment ? choices_.fragment->operand : f32;
  const ir::ExprId load = planner::copyable_load(kernel(), hook, type, axis);
  const planner::RunAlignment alignment = load == ir::kNoExpr
                                              ? planner::RunAlignment{}
                                              : planner::run_alignment(kernel(), load, axis, lanes);
  const bool aligned = alignment.bytes == kChunkBytes;
  const bool copies = aligned || alignment.may_be_better;
  if (copies) {
    std::string test;
    const auto require_that = [&](std::string_view part) {
      test += cat(test.empty() ? "" : " && ", part);
    };
    if (has_edge(tile.lines)) {
      require_that(cat("at[", tile.lines.axis, "] < ", dim(extent(tile.lines.axis))));
    }
    if (has_edge(tile.run)) require_that(cat("at[", axis, "] + CHUNK <= ", dim(extent(axis))));
    if (!aligned) require_that("uint(address) % 16u == 0u");
    address(cat(name, "_address"), load);
    const ir::Dim& stride =
        kernel().access(load).strides[static_cast<std::size_t>(tile.lines.axis)];
    body = cat("  uint64_t address = element(", name, "_address(at), down * ", dim(stride), ", ",
               size_of(type), ");\n", test.empty() ? "  " : cat(body, "  if (", test, ") "),
               "return ", choices_.fragment ? "ReadWords4" : "ReadVec4", "(address).value;\n");
    if (aligned && extent(axis).is_multiple_of(lanes)) {
      text(cat(head, body, test.empty() ? "" : "  return Chunk(0);\n", "}\n"));
      return;
    }
  }
  run_reader(name, hook, tile, lanes, /*edges_only=*/copies);
  text(cat(head, body, "  float run[CHUNK];\n  ", name, "_run(at, run);\n",
           choices_.fragment
               ? "  return uvec4(pack_operand(run[0], run[1]), pack_operand(run[2], run[3]),\n"
                 "               pack_operand(run[4], run[5]), pack_operand(run[6], run[7]));\n}\n"
               : "  return vec4(run[0], run[1], run[2], run[3]);\n}\n"));
}

void ProductWriter::shared_memory() {
  text(cat("shared Chunk tile[", choices_.shared_chunks, "];\n"));
}

void ProductWriter::staging(std::string_view name, const StagedTile& tile, bool packed,
                            std::string_view type, int column_axis) {
  const std::string prefix = capitals(name) + '_';
  const int chunks = tile.run.size / (choices_.fragment ? kOperandsInChunk : kFloatsInChunk);
  define(prefix + "LINES", tile.lines.size);
  define(prefix + "CHUNKS", chunks);
  define(prefix + "PITCH", tile.pitch);
  define(prefix + "LINE_AXIS", tile.lines.axis);
  define(prefix + "RUN_AXIS", tile.run.axis);
  define(prefix + "FRAGMENT_TYPE", type);
  flag(prefix + "FRAGMENT", choices_.fragment.has_value());
  flag(prefix + "ROW_MAJOR", tile.run.axis == column_axis);
  flag(prefix + "TRANSPOSED", tile.transposed);
  flag(prefix + "EVEN", choices_.threads % chunks == 0);
  flag(prefix + "INTERLEAVED", !tile.transposed && chunks == 4 && tile.lines.size % 8 == 0 &&
                                   choices_.threads % (8 * chunks) == 0);
  flag(prefix + "PACKED", packed);
  file("shaders/operand.glsl", name);
}

void ProductWriter::results(const ir::Hook& store, int result_slot, Side rows, Side columns) {
  const planner::ResultRuns& runs = choices_.result;
  results_row_major_ = runs.run_axis == columns.axis;
  axis("RESULT_LINE", "RESULT_LINES", runs.line_axis);
  axis("RESULT_RUN", "RESULT_LENGTH", runs.run_axis);
  define("RESULT_RUN", runs.run);
  flag("RESULT_ROW_MAJOR", results_row_major_);
  flag("RESULT_EDGES", has_edge(rows) || has_edge(columns));
  function({.name = "store",
            .inputs = {result(result_slot, ir::Type::f32)},
            .effects = store.effects,
            .axis = runs.run_axis,
            .lanes = runs.run,
            .clipped = has_edge({runs.run_axis, runs.run})});
  if (choices_.may_split) text(partial_access(runs.run));
  file("shaders/results.glsl");
}

void ProductWriter::fragment_sums(std::int64_t rows, std::int64_t columns) {
  const MatrixShape shape = choices_.fragment.value_or(MatrixShape{});
  const planner::Slab& slab = choices_.slab;
  use_subgroups();
  define("ROWS", rows / shape.m);
  define("COLUMNS", columns / shape.n);
  define("SLAB", slab.fragments);
  define("SLAB_LINES", slab.lines);
  define("SLAB_LENGTH", slab.length);
  define("SLABS_ACROSS", (results_row_major_ ? columns : rows) / slab.length);
  constexpr int kMostUnrolled = 8;
  const int steps = slab.lines * slab.length / choices_.result.run / target().subgroup_size;
  flag("UNROLLS_SLAB", !planner::wants_compact_code(target()) && steps <= kMostUnrolled);
  file("shaders/matrix.glsl");
}

}  // namespace andon::codegen
