#include "codegen/vulkan/schedule/traffic.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/vulkan/schedule/access.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

/// The extent that the estimates assume for a named size.
constexpr double kTypicalExtent = 512;
/// An access is not major when another one moves this many times as many elements.
constexpr double kMinorRatio = 8;
/// More lanes than this would only lengthen the code.
constexpr int kMostLanes = 8;

/// Calls `visit(dim, multiple)` for each parameter that the widest access needs to be a multiple
/// of `multiple`, and that is not known to be one.
template <typename Kernel, typename Visit>
void visit_alignment_needs(Kernel& kernel, const Visit& visit) {
  const int multiple = std::min(kMostLanes, kWidestAccess / Traffic(kernel).element_bytes());
  const auto need = [&](auto& dim) {
    if (!dim.is_constant() && !dim.is_multiple_of(multiple)) visit(dim, multiple);
  };
  need(kernel.extents.back());
  for (auto& access : kernel.accesses) {
    if (!access.strides.back().is(1)) continue;
    need(access.offset);
    for (auto& stride : access.strides) need(stride);
  }
}

}  // namespace

bool is_aligned_at(const ir::Kernel& kernel, ir::Parameters parameters) {
  bool any = false;
  bool all = true;
  visit_alignment_needs(kernel, [&](const ir::Dim& dim, int multiple) {
    any = true;
    all = all && dim.in(parameters) % multiple == 0;
  });
  return any && all;
}

ir::Kernel assume_aligned(ir::Kernel kernel) {
  visit_alignment_needs(kernel, [](ir::Dim& dim, int multiple) { dim.value = multiple; });
  return kernel;
}

int value_bytes(ir::Type type) {
  switch (type) {
    case ir::Type::i64: return 8;
    case ir::Type::f32:
    case ir::Type::i32:
    case ir::Type::boolean:
    case ir::Type::index: return 4;
  }
  unhandled_enumerator();
}

std::vector<ir::ExprId> outermost_loads(const ir::Expr& expr, std::span<const ir::ExprId> roots) {
  std::vector<bool> wanted(expr.instrs.size());
  for (const ir::ExprId root : roots) wanted[static_cast<std::size_t>(root)] = true;
  std::vector<ir::ExprId> loads;
  for (ir::ExprId id = expr.size(); id-- > 0;) {
    if (!wanted[static_cast<std::size_t>(id)]) continue;
    if (expr[id].reads_memory()) {
      loads.push_back(id);
      continue;
    }
    for (const ir::ExprId arg : expr[id].args) {
      if (arg != ir::kNoExpr) wanted[static_cast<std::size_t>(arg)] = true;
    }
  }
  std::ranges::reverse(loads);
  return loads;
}

Traffic::Traffic(const ir::Kernel& kernel) : kernel_(kernel) {
  double busiest = 0;
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form != ir::Form::load && instr.form != ir::Form::store) continue;
    double elements = 1;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      const ir::Dim& extent = kernel.extents[static_cast<std::size_t>(axis)];
      if (!instr.varies_along(axis)) continue;
      elements *= extent.is_constant() ? static_cast<double>(extent.value) : kTypicalExtent;
    }
    major_.push_back({id, elements});
    busiest = std::max(busiest, elements);
  }
  std::erase_if(
      major_, [&](const Transfer& transfer) { return transfer.elements * kMinorRatio <= busiest; });
  for (const Transfer& transfer : major_) {
    element_bytes_ = std::max(element_bytes_, size_of(kernel.buffer(transfer.access).dtype));
  }
}

bool Traffic::is_major(ir::ExprId access) const {
  return std::ranges::find(major_, access, &Transfer::access) != major_.end();
}

bool Traffic::is_contiguous(const Transfer& transfer, int axis) const {
  const auto index = static_cast<std::size_t>(axis);
  return kernel_.access(transfer.access).strides[index].is(1) && !kernel_.extents[index].is(1);
}

double Traffic::contiguous_bytes(int axis) const {
  double bytes = 0;
  for (const Transfer& transfer : major_) {
    if (is_contiguous(transfer, axis)) {
      bytes += transfer.elements * size_of(kernel_.buffer(transfer.access).dtype);
    }
  }
  return bytes;
}

int Traffic::lanes(int axis) const {
  if (contiguous_bytes(axis) == 0) return 1;
  int lanes = kMostLanes;
  for (const Transfer& transfer : major_) {
    if (!is_contiguous(transfer, axis)) continue;
    lanes = std::min(lanes, run_alignment(kernel_, transfer.access, axis, kMostLanes).bytes /
                                size_of(kernel_.buffer(transfer.access).dtype));
  }
  const ir::Dim& extent = kernel_.extents[static_cast<std::size_t>(axis)];
  while (lanes > 1 && extent.is_constant() && lanes > extent.value) lanes /= 2;
  return lanes;
}

int Traffic::dividing_lanes(int axis) const {
  const ir::Dim& extent = kernel_.extents[static_cast<std::size_t>(axis)];
  return static_cast<int>(std::gcd<std::int64_t>(lanes(axis), extent.value));
}

}  // namespace andon::codegen::vulkan
