#include "codegen/vulkan/emit/thread_groups.hpp"

#include <bit>
#include <vector>

#include "support/strings.hpp"

namespace andon::codegen::vulkan {

void write_thread_groups(ShaderWriter& writer, const ThreadGroups& groups, bool shuffles) {
  const ir::Kernel& kernel = writer.kernel();
  std::vector<int> row_axes;
  for (int axis = 0; axis + 1 < kernel.rank(); ++axis) {
    if (axis != groups.across) row_axes.push_back(axis);
  }
  // The contiguous axis must vary fastest as the rows are numbered.
  if (groups.across >= 0) row_axes.push_back(groups.across);

  if (shuffles) writer.use_subgroups();
  writer.define("ROWS", writer.extent_product(row_axes));
  writer.define("LENGTH", writer.dim(kernel.extents.back()));
  if (groups.size == ThreadGroups::kDynamicSize) {
    writer.schedule_argument("group_size_log2", ThreadGroups::kGroupSizeLog2);
    writer.define("GROUP_SIZE_LOG2", "int(group_size_log2)");
    writer.define("GROUP_SIZE", "(1 << GROUP_SIZE_LOG2)");
  } else {
    writer.define("GROUP_SIZE_LOG2", std::countr_zero(static_cast<unsigned>(groups.size)));
    writer.define("GROUP_SIZE", groups.size);
  }
  writer.flag("ONE_THREAD_GROUPS", groups.size == 1);
  writer.define("SET_ROWS", groups.rows_per_set());
  writer.flag("ACROSS", groups.across >= 0);
  writer.flag("SHUFFLES", shuffles);
  writer.define("PARTIAL_BYTES", ThreadGroups::kPartialBytes);
  writer.schedule_argument("splits", ThreadGroups::kSplits);
  writer.unflatten("locate_row", row_axes);
  writer.file("shaders/common/thread_groups.glsl");
}

std::string_view partial_reference(ir::Type type) {
  switch (type) {
    case ir::Type::f32: return "WriteF32";
    case ir::Type::i32: return "WriteI32";
    case ir::Type::i64: return "WriteI64";
    case ir::Type::boolean:
    case ir::Type::index: break;
  }
  fail(ErrorKind::internal, "internal error: a row is reduced in type ", ir::to_string(type));
}

}  // namespace andon::codegen::vulkan
