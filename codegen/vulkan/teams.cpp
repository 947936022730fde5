#include "codegen/vulkan/teams.hpp"

#include <bit>
#include <vector>

namespace andon::codegen {

void write_teams(ShaderWriter& writer, const planner::GpuTeams& teams, bool shuffles) {
  const ir::Kernel& kernel = writer.kernel();
  std::vector<int> row_axes;
  for (int axis = 0; axis + 1 < kernel.rank(); ++axis) {
    if (axis != teams.across) row_axes.push_back(axis);
  }
  if (teams.across >= 0) row_axes.push_back(teams.across);  // It must vary fastest.

  if (shuffles) writer.use_subgroups();
  writer.define("ROWS", writer.extent_product(row_axes));
  writer.define("LENGTH", writer.dim(kernel.extents.back()));
  if (teams.team_varies) {
    writer.extra("team_bits", planner::GpuTeams::kTeamBits);
    writer.define("TEAM_BITS", "int(team_bits)");
    writer.define("TEAM", "(1 << TEAM_BITS)");
  } else {
    writer.define("TEAM_BITS", std::countr_zero(static_cast<unsigned>(teams.team)));
    writer.define("TEAM", teams.team);
  }
  writer.define("ALONE", teams.alone() ? 1 : 0);
  writer.define("SLOT_ROWS", teams.rows_in_slot());
  writer.define("ACROSS", teams.across >= 0 ? 1 : 0);
  writer.define("SHUFFLES", shuffles ? 1 : 0);
  writer.define("CELL_BYTES", planner::GpuTeams::kCellBytes);
  writer.extra("splits", planner::GpuTeams::kSplits);
  writer.unflatten("locate_row", row_axes);
  writer.file("shaders/teams.glsl");
}

std::string_view cell_type(ir::Type type) {
  if (type == ir::Type::f32) return "WriteF32";
  return type == ir::Type::i32 ? "WriteI32" : "WriteI64";
}

}  // namespace andon::codegen
