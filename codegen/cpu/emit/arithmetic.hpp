// Emits Expr's scalar ops, the conversions to and from storage types, and reductions. Each works on
// scalars and vectors alike.
#pragma once

#include <span>

#include "codegen/cpu/emit/ir_builder.hpp"
#include "ir/kernel/expr.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon::codegen::cpu {

/// One value in each copy of an unrolled loop body. Each instruction is emitted for all the copies
/// before the next one is, so that their latencies overlap.
using Unrolled = Regs;

Kind kind_of(ir::Type type, bool wide_offsets);
Reg constant(IrBuilder& b, const ir::Instr& instr, bool wide_offsets);

/// Emits an instruction of the form `scalar`. `operand` is the type of its operands, other than a
/// condition.
Unrolled apply(const ir::Instr& instr, ir::Type operand, std::span<const Unrolled> arguments,
               bool wide_offsets);
/// Inlines one of the functions of ir/kernel/approximations.hpp.
Unrolled expand(const ir::Expr& function, std::span<const Unrolled> arguments);

/// a * b + c, fused where the target can.
Reg multiply_add(const Reg& a, const Reg& b, const Reg& c);
/// In each 32-bit lane, a and b hold two bf16. Gives c plus the dot product of those pairs.
Reg multiply_add_pairs(const Reg& a, const Reg& b, const Reg& c);

/// The type that an element of `dtype` has in memory, and the conversions between that and the type
/// that kernels compute in.
Kind stored_kind(DType dtype);
Reg from_stored(const Reg& stored, DType dtype);
Reg to_stored(const Reg& value, DType dtype);

Reg identity(IrBuilder& b, ir::Reduction reduction, Type type);
Reg combine(ir::Reduction reduction, const Reg& a, const Reg& b);
/// Combines `values` lane by lane, as a balanced tree.
Reg combine_all(ir::Reduction reduction, Regs values);
/// Combines `running` with all of `values`, lane by lane.
Reg accumulate(ir::Reduction reduction, const Reg& running, const Regs& values);
/// The horizontal reduction: combines all the lanes into one scalar.
Reg reduce_lanes(ir::Reduction reduction, Reg vector);
/// Lane i of the result is the horizontal reduction of `vectors[i]`. That takes about a third of
/// the work of reducing each alone. There must be no more vectors than lanes.
Reg reduce_lanes_of_each(ir::Reduction reduction, Regs vectors);

}  // namespace andon::codegen::cpu
