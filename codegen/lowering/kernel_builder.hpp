// Builds a kernel's Expr. It merges equal instructions as they are added, and at the end drops
// those that no hook needs.
#pragma once

#include <array>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "ir/graph/graph.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon::codegen {

/// An ir::Access whose offset and strides are still symbolic sizes, and not yet the constants and
/// parameters of a kernel.
struct SymbolicAccess {
  int buffer = 0;  ///< An index into the plan's buffers.
  DType dtype = f32;
  Size offset{};
  Shape strides{};  ///< For each of the kernel's axes.
  bool operator==(const SymbolicAccess&) const = default;
};

/// A kernel, with what its buffers, parameters and status words stand for in the plan.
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
  const SymbolicAccess& access(ExprId load_or_store) const {
    return accesses_[expr_[load_or_store].slot];
  }

  ExprId constant(ir::Type type, ir::Number value);
  ExprId f32_constant(double value) { return constant(ir::Type::f32, {.real = value}); }
  ExprId bool_constant(bool value) {
    return constant(ir::Type::boolean, {.integer = value ? 1 : 0});
  }
  /// A constant or a parameter, of type `index`.
  ExprId size(const Size& size);
  ExprId coordinate(int axis);
  /// A value that the skeleton supplies, and that varies along the axes in the bit mask `axes`.
  ExprId result(int slot, ir::Type type, std::uint32_t axes);
  ExprId scalar(ir::ScalarOp op, ExprId a, ExprId b = ir::kNoExpr, ExprId c = ir::kNoExpr);
  ExprId convert(ExprId x, ir::Type type);
  /// The bits of an f32 as an i32, or the reverse.
  ExprId bitcast(ExprId x);
  /// The graph's `cast`: converts to the compute type of `dtype`, and rounds to `dtype`.
  ExprId cast(ExprId x, DType dtype);
  /// The i32 `x` wrapped into the range of `dtype`, which is i8 or u8. A kernel holds such a value
  /// as an i32 that is always within that range.
  ExprId wrap(ExprId x, DType dtype);
  /// The conjunction of two predicates. In the arguments and the result, kNoExpr stands for true.
  ExprId conjoin(ExprId a, ExprId b);

  ExprId load(const SymbolicAccess& access, ExprId offset, ExprId predicate);
  /// `access` has only the buffer, and strides of 0.
  ExprId dequantize(const SymbolicAccess& access, ExprId row, ExprId position, ExprId predicate);
  /// The same load, but such that storing its value gives the same bits; see `ir::moves_bits`.
  ExprId load_of_bits(ExprId load);
  ExprId store(const SymbolicAccess& access, ExprId offset, ExprId value);
  ExprId guard(ir::NodeId node, ExprId value, DType storage, std::uint8_t checks, ExprId predicate);
  /// The instruction `id` with other arguments.
  ExprId with_args(ExprId id, const std::array<ExprId, 3>& args);
  /// Names a value in generated code, unless it has a name already.
  void label(ExprId id, const std::string& name);

  /// Completes `kernel`, whose body is set, with the instructions that its hooks need.
  /// `causal_offset` is null except for causal attention.
  BuiltKernel finish(ir::Kernel kernel, const Shape& extents, const Size* causal_offset) const;

 private:
  ExprId add(ir::Instr instr);
  ExprId add_load_or_store(ir::Instr instr, const SymbolicAccess& access);
  ExprId simplified(ir::ScalarOp op, ExprId a, ExprId b, ExprId c);
  /// Strips from `x` a rounding to `storage`, for a store or a guard that rounds anyway.
  ExprId unrounded(ExprId x, DType storage) const;

  /// All that tells one instruction from another. A float constant is compared by its bits.
  using Key = std::tuple<std::array<ExprId, 3>, ir::Form, ir::Type, ir::ScalarOp, int, DType,
                         std::uint8_t, std::int64_t, std::int64_t>;
  ir::Expr expr_;
  std::map<Key, ExprId> by_key_;
  Shape sizes_;
  std::vector<SymbolicAccess> accesses_;
};

}  // namespace andon::codegen
