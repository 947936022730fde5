// The parts of a shader that the matmul and attention skeletons share.
#pragma once

#include <string>
#include <string_view>

#include "codegen/planner/gpu_product.hpp"
#include "codegen/vulkan/shader_writer.hpp"

namespace andon::codegen {

class ProductWriter : public ShaderWriter {
 public:
  /// Defines BATCHES and `place_batch` over the first `batch_axes` axes, `splits`,
  /// `blocks_per_split`, and the types of the chunks and fragments.
  ProductWriter(const Target& target, const ir::Kernel& kernel, const planner::Schedule& schedule,
                int batch_axes);

  void flag(std::string_view name, bool value) { define(name, value ? 1 : 0); }
  /// Defines `<name>_AXIS`, and `extent_name` as that axis's extent.
  void axis(std::string_view name, std::string_view extent_name, int axis);
  /// One of the choices' extras, as a constant where it is one.
  void schedule_value(std::string_view name, int slot);
  /// Whether tiles that step by `side` may cross the end of its axis.
  bool has_edge(planner::Side side) const;

  /// `void <name>_run(Position at, out float run[])`, which gives zeros past the edges. The tile's
  /// sides are the steps by which the workgroups move.
  void run_reader(std::string_view name, const ir::Hook& hook, const planner::StagedTile& tile,
                  int lanes, bool edges_only = false);
  /// `Chunk <name>_chunk(Position at, int down)`, likewise, `down` lines below `at`.
  void chunk_reader(std::string_view name, const ir::Hook& hook, const planner::StagedTile& tile);
  /// The array `tile`.
  void shared_memory();
  /// shaders/operand.glsl. With matrix units, `type` is that of its fragments, whose columns lie
  /// along `column_axis`.
  void staging(std::string_view name, const planner::StagedTile& tile, bool packed,
               std::string_view type, int column_axis);
  /// `store` and shaders/results.glsl, for a tile of these sides.
  void results(const ir::Hook& store, int result_slot, planner::Side rows, planner::Side columns);
  /// shaders/matrix.glsl, for a subgroup's tile of this size.
  void fragment_sums(std::int64_t rows, std::int64_t columns);

 private:
  const ir::Dim& extent(int axis) const;

  const planner::ProductChoices& choices_;
  bool results_row_major_ = true;
};

}  // namespace andon::codegen
