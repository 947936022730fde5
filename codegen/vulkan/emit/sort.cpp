#include "codegen/vulkan/emit/sort.hpp"

#include <numeric>

#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

/// Writes what every pass of the sort needs: the lists that it reads, and where it puts entries.
void start_sort_pass(ShaderWriter& writer, const SortCode& code, const SortedRows& rows) {
  write_lists(writer, code, rows);
  writer.define("ITEMS", code.items);
  writer.define("SEARCHES", code.searches);
  writer.define("SHARED_ENTRIES", code.shared_entries());
  writer.flag("STORES", rows.store != nullptr);
  writer.flag("MERGES", code.merge != ListMerge::none);
  writer.unflatten("locate_row", rows.axes);
  if (rows.store != nullptr) {
    writer.function({.name = "store",
                     .inputs = {writer.result(ir::SortBody::kResult, ir::Type::i64)},
                     .effects = rows.store->effects});
  }
  writer.file("shaders/sort/place.glsl");
}

Shader tile_shader(const ShaderContext& context, const SortCode& code, const SortedRows& rows) {
  ShaderWriter writer(context);
  start_sort_pass(writer, code, rows);
  writer.schedule_argument("span_log2", SortCode::kSpanLog2);
  writer.schedule_argument("kept_log2", SortCode::kKeptLog2);
  writer.function(
      {.name = "key_at", .outputs = {writer.value(rows.key.value)}, .effects = rows.key.effects});
  writer.file("shaders/sort/tile.glsl");
  writer.file("shaders/sort/sort.comp");
  return writer.finish(rows.store != nullptr ? "" : "sort", code.threads);
}

Shader merge_shader(const ShaderContext& context, const SortCode& code, const SortedRows& rows) {
  ShaderWriter writer(context);
  start_sort_pass(writer, code, rows);
  if (code.merge == ListMerge::by_tile) {
    writer.file("shaders/sort/tile.glsl");
    writer.file("shaders/sort/merge_by_tile.comp");
  } else {
    writer.file("shaders/sort/merge_by_rank.comp");
  }
  return writer.finish("merge", code.threads);
}

}  // namespace

void write_lists(ShaderWriter& writer, const SortCode& code, const SortedRows& rows) {
  const ir::SourceTargetAxes axes(writer.kernel());
  const auto extent = [&](int axis) { return writer.extent_product(std::span(&axis, 1)); };
  const bool wide = code.key_bytes == 8;
  writer.define("Key", wide ? "int64_t" : "int");
  writer.define("KEY_BYTES", code.key_bytes);
  writer.define("HIGHEST_KEY", wide ? "0x7fffffffffffffffl" : "0x7fffffff");
  writer.define("read_key", wide ? "read_i64" : "read_i32");
  writer.define("write_key", wide ? "write_i64" : "write_i32");
  writer.define("TILE", code.tile());
  writer.define("ROWS", writer.extent_product(rows.axes));
  writer.define("LENGTH", extent(axes.source));
  writer.define("RANKS", extent(rows.store != nullptr ? axes.target : axes.source));
  writer.schedule_argument("ways_log2", SortCode::kWaysLog2);
  writer.schedule_argument("last_pass", SortCode::kLastPass);
  writer.schedule_argument("entries", SortCode::kEntries, /*wide=*/true);
  writer.file("shaders/sort/lists.glsl");
}

std::vector<Shader> sort_shaders(const ShaderContext& context, const SortCode& code,
                                 const SortedRows& rows) {
  std::vector<Shader> shaders{tile_shader(context, code, rows)};
  if (code.merge != ListMerge::none) shaders.push_back(merge_shader(context, code, rows));
  return shaders;
}

std::vector<Shader> emit_shaders(const ShaderContext& context, const SortCode& code) {
  const auto& body = std::get<ir::SortBody>(context.kernel.body);
  std::vector<int> axes(static_cast<std::size_t>(ir::SourceTargetAxes(context.kernel).source));
  std::iota(axes.begin(), axes.end(), 0);
  return sort_shaders(context, code, {axes, body.key, &body.store});
}

}  // namespace andon::codegen::vulkan
