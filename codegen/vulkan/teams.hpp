// What the shaders of row programs and of scans have in common.
#pragma once

#include <string_view>

#include "codegen/planner/gpu_teams.hpp"
#include "codegen/vulkan/shader_writer.hpp"

namespace andon::codegen {

/// Adds shaders/teams.glsl, and defines LENGTH, TEAM, ALONE, SLOT_ROWS, CELL_BYTES and `splits`.
/// With `shuffles`, a team's members are neighbours within their subgroups.
void write_teams(ShaderWriter& writer, const planner::GpuTeams& teams, bool shuffles);

/// The reference through which the workspace holds a value of `type`.
std::string_view cell_type(ir::Type type);

}  // namespace andon::codegen
