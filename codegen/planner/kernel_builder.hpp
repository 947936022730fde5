// Builds a kernel's Expr with equal values merged, then keeps what its hooks need.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "ir/kernel.hpp"

namespace andon::planner {

/// Where a load or a store goes, before its sizes become a kernel's constants and parameters.
struct Place {
  int buffer = 0;  ///< In the plan.
  DType dtype = f32;
  Size offset{};
  Shape strides{};  ///< For each of the kernel's axes.
  bool operator==(const Place&) const = default;
};

struct BuiltKernel {
  ir::Kernel kernel;  ///< Of its buffers, only the type and `written` are set.
  std::vector<int> buffers;
  Shape parameters;
  std::vector<ir::NodeId> guards;
};

class KernelBuilder {
 public:
  using ExprId = ir::ExprId;

  const ir::Expr& expr() const { return expr_; }
  const ir::Instr& operator[](ExprId id) const { return expr_[id]; }
  bool is(ExprId id, ir::ScalarOp op) const;
  bool is_constant(ExprId id, double value) const;
  const Place& place(ExprId load_or_store) const { return places_[expr_[load_or_store].slot]; }

  ExprId constant(ir::Type type, ir::Number value);
  ExprId real(double value) { return constant(ir::Type::f32, {.real = value}); }
  ExprId truth(bool value) { return constant(ir::Type::boolean, {.integer = value ? 1 : 0}); }
  /// As an index.
  ExprId size(const Size& size);
  ExprId coordinate(int axis);
  ExprId result(int slot, ir::Type type, std::uint32_t axes);
  ExprId scalar(ir::ScalarOp op, ExprId a, ExprId b = ir::kNoExpr, ExprId c = ir::kNoExpr);
  ExprId convert(ExprId x, ir::Type type);
  /// As the graph's `cast`.
  ExprId cast(ExprId x, DType dtype);
  /// Either may be absent, for true.
  ExprId both(ExprId a, ExprId b);

  ExprId load(const Place& place, ExprId offset, ExprId predicate);
  ExprId store(const Place& place, ExprId offset, ExprId value);
  ExprId guard(ir::NodeId node, ExprId value, DType storage, std::uint8_t checks, ExprId predicate);
  /// The first name that a value gets stays.
  void label(ExprId id, const std::string& name);

  /// `kernel` has its body. `causal_offset` is for attention.
  BuiltKernel finish(ir::Kernel kernel, const Shape& extents, const Size* causal_offset) const;

 private:
  ExprId add(ir::Instr instr);
  ExprId access(ir::Instr instr, const Place& place);
  ExprId simplified(ir::ScalarOp op, ExprId a, ExprId b, ExprId c);
  /// `x` without a rounding to `storage` that its user does anyway.
  ExprId unrounded(ExprId x, DType storage) const;

  using Key = std::array<std::int64_t, 4>;
  ir::Expr expr_;
  std::map<Key, ExprId> known_;
  Shape sizes_;
  std::vector<Place> places_;
};

}  // namespace andon::planner
