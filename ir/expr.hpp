// Expr: the scalar program of a kernel's hooks, in SSA form.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/scalar_op.hpp"

namespace andon::ir {

using ExprId = std::int32_t;
inline constexpr ExprId kNoExpr = -1;

/// `index` is signed, and 32 bits wide unless the kernel's Schedule has `wide_offsets`.
enum class Type : std::uint8_t { f32, i32, i64, boolean, index };
/// The type that holds an element of `dtype` inside a kernel.
Type compute_type(DType dtype);
std::string_view to_string(Type type);

enum class Form : std::uint8_t {
  constant,    ///< `number`.
  parameter,   ///< The kernel's parameter `slot`, as an index.
  coordinate,  ///< The position along axis `slot`, as an index.
  /// A value that the skeleton supplies: see each one's `kResult`. In an approximation, the
  /// function's argument `slot`.
  result,
  scalar,  ///< `op` on `args`. For `cast` and `bitcast`, to `type`.
  round,   ///< The f32 `value()` rounded to `storage`, and held as an f32 again.
  /// Through access `slot`, `offset()` elements further if there is one. Where there is a
  /// `predicate()` and it is false, memory is not touched and the value is 0.
  load,
  store,  ///< `value()` through access `slot`, plus `offset()`, rounded to the buffer's type.
  /// Sets status word `slot` to nonzero when `value()`, as it would be once rounded to `storage`,
  /// is one of `checks`; or, for a bool, is true. Only where `predicate()` holds, if there is one,
  /// and never for padding. It need not say where: the diagnosis finds the element.
  guard,
};

struct Instr {
  Form form = Form::constant;
  Type type = Type::f32;
  ScalarOp op = ScalarOp::add;
  std::array<ExprId, 3> args{kNoExpr, kNoExpr, kNoExpr};
  int slot = 0;
  Number number{};
  DType storage = f32;
  std::uint8_t checks = 0;
  /// Bit a is set when this may change along the kernel's axis a.
  std::uint32_t axes = 0;
  /// A name from the user's graph, for readable code; raw, and no part of a kernel's key.
  std::string label{};

  ExprId value() const { return args[0]; }
  ExprId offset() const { return args[1]; }
  ExprId predicate() const { return args[2]; }
  bool varies_along(int axis) const { return (axes >> axis & 1U) != 0; }
};

/// Every instruction comes after its arguments. Equal values have one id, so an id that two hooks
/// both need may be kept from the first to the second, or computed again.
struct Expr {
  std::vector<Instr> instrs;
  const Instr& operator[](ExprId id) const { return instrs[static_cast<std::size_t>(id)]; }
  ExprId size() const { return static_cast<ExprId>(instrs.size()); }
};

/// One place where a skeleton runs generated code. Padding must never reach its effects or loads.
struct Hook {
  ExprId value = kNoExpr;         ///< What it gives the skeleton, if anything.
  std::vector<ExprId> effects{};  ///< Its stores and guards. Guards may run more than once.
};

/// The instructions that `roots`, or a hook's value and effects, need, in order.
std::vector<ExprId> needed(const Expr& expr, std::span<const ExprId> roots);
std::vector<ExprId> needed(const Expr& expr, const Hook& hook);
/// The sum of the scalar ops' costs.
int cost(const Expr& expr, const Hook& hook);

/// Whether `id` has one value over every run of `lanes` positions along `axis` that starts at a
/// multiple of `lanes`. So it is for `coordinate / 64`: an access whose `offset()` is like this,
/// and whose stride is 1, is still one vector load or store.
bool uniform_over_run(const Expr& expr, ExprId id, int axis, int lanes);

}  // namespace andon::ir
