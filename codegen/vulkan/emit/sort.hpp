// The shaders of a merge sort, which the sort and scatter skeletons share.
#pragma once

#include <vector>

#include "codegen/vulkan/emit/shader_writer.hpp"

namespace andon::codegen::vulkan {

/// What is sorted, in a kernel with SourceTargetAxes.
struct SortedRows {
  std::vector<int> axes;  ///< The outer axes that number the rows, from the slowest.
  const ir::Hook& key;
  /// Takes each rank's source position. With none, the whole rows are left in the workspace.
  const ir::Hook* store = nullptr;
};

/// Adds shaders/sort/lists.glsl, through which a shader reads the sorted rows in the workspace.
void write_lists(ShaderWriter& writer, const SortCode& code, const SortedRows& rows);
std::vector<Shader> sort_shaders(const ShaderContext& context, const SortCode& code,
                                 const SortedRows& rows);

}  // namespace andon::codegen::vulkan
