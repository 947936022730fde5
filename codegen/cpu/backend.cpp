// `schedule` is defined in schedule/candidates.cpp, and the two tiling functions in
// schedule/tiling.cpp.
#include "codegen/cpu/backend.hpp"

#include <vector>

#include "codegen/cpu/emit/compile.hpp"
#include "codegen/cpu/schedule/choices.hpp"
#include "support/fields.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// Describes the prepacked operand. When it is a plain load, its layout doesn't mention the kernel.
/// So plans for other layouts of the inputs, which have other kernels, share the packed copy.
ir::Packing packed_operand(const ir::Kernel& kernel, const CpuChoices& choices,
                           ir::Parameters parameters) {
  const auto& matmul = std::get<MatmulChoices>(choices.code.body);
  const ProductView view(kernel, matmul.swapped);
  const ir::Instr& operand = kernel.expr[view.b->value];
  ir::Packing packing{
      choices.packed_bytes,
      cat(static_cast<int>(matmul.words), " ", matmul.tile.vectors, " ", matmul.block_depth.value)};
  std::vector<int> axes;
  for (int axis = 0; axis < ir::MatmulAxes(kernel).m; ++axis) {
    if (operand.varies_along(axis)) axes.push_back(axis);
  }
  axes.insert(axes.end(), {view.depth, view.columns});
  for (const int axis : axes) packing.layout += cat(" ", kernel.extents[axis].value);

  if (ir::plain_load(kernel, *view.b) == ir::kNoExpr) {
    for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
      if (kernel.buffers[buffer].constant) packing.sources.push_back(buffer);
    }
    packing.layout += cat(" ", matmul.swapped, " ", kernel.key);
    for (const ir::ExprId id : ir::needed(kernel.expr, *view.b)) {
      if (kernel.expr[id].form != ir::Form::load) continue;
      packing.layout += cat(" ", kernel.access(id).offset.in(parameters));
    }
    return packing;
  }
  const ir::Access& access = kernel.access(view.b->value);
  packing.sources = {access.buffer};
  for (const int axis : axes) packing.layout += cat(" ", access.strides[axis].value);
  packing.layout += cat(" ", access.offset.in(parameters), " ", kernel.buffer(view.b->value).dtype);
  return packing;
}

}  // namespace

std::string code_key(const Target& target, const ir::Kernel& kernel, const Schedule& schedule) {
  // The cache sizes affect the code only through the schedule. Leaving them out lets machines that
  // differ in nothing else share their kernels.
  CpuTarget processor = target.cpu;
  processor.l1_bytes = processor.l2_bytes = processor.l3_bytes = 0;
  return cat("cpu ", key_of(processor), "\n", schedule.variant, "\n", kernel.key);
}

ir::Binary emit(const Target& target, const ir::Kernel& kernel, const Schedule& schedule) {
  const CodeChoices& code = schedule.cpu->code;
  return ir::CpuCode{compile_kernel(target.cpu, kernel, code), code.phases, code.has_pack_function};
}

void describe_dispatch(const Target& /*target*/, const ir::Kernel& kernel, const Schedule& schedule,
                       ir::Parameters parameters, ir::Dispatch& dispatch) {
  const CpuChoices& choices = *schedule.cpu;
  ir::CpuWork work{choices.tasks, choices.threads, choices.shared_bytes, choices.local_bytes};
  if (choices.packed_bytes > 0) work.packing = packed_operand(kernel, choices, parameters);
  dispatch.arguments = choices.arguments;
  dispatch.work = std::move(work);
}

}  // namespace andon::codegen::cpu
