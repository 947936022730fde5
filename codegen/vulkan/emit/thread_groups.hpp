// The part of a shader that the reduce and scan skeletons share: which rows each thread works on.
#pragma once

#include <string>
#include <string_view>

#include "codegen/vulkan/emit/shader_writer.hpp"

namespace andon::codegen::vulkan {

/// Adds shaders/common/thread_groups.glsl, and defines LENGTH, GROUP_SIZE, ONE_THREAD_GROUPS,
/// SET_ROWS, ACROSS, SHUFFLES, PARTIAL_BYTES and `splits`. With `shuffles`, the threads of a group
/// are adjacent within their subgroups.
void write_thread_groups(ShaderWriter& writer, const ThreadGroups& groups, bool shuffles);

/// The buffer reference through which a partial result of `type` is read and written.
std::string_view partial_reference(ir::Type type);

/// GLSL that combines `a` and `b`. For floats it uses the max and min that propagate NaN.
std::string combiner_of(ir::Reduction reduction, ir::Type type);
std::string identity_of(ir::Reduction reduction, ir::Type type);
/// GLSL for the `value` of the thread whose number in the subgroup differs from this one's by
/// `bit`.
std::string_view shuffle_of(ir::Type type);

}  // namespace andon::codegen::vulkan
