// Expr's scalar ops, storage conversions and reductions, on scalars and vectors alike.
#pragma once

#include <span>

#include "codegen/cpu/builder.hpp"
#include "ir/expr.hpp"
#include "ir/kernel.hpp"

namespace andon::codegen::cpu {

/// One value at several places. Each step is emitted for all of them before the next step is, so
/// that their chains of latency overlap.
using Bundle = Regs;

Kind kind_of(ir::Type type, bool wide_offsets);
Reg constant(Builder& b, const ir::Instr& instr, bool wide_offsets);

/// A `scalar` instruction whose operands, other than a condition, have the type `operand`.
Bundle apply(const ir::Instr& instr, ir::Type operand, std::span<const Bundle> arguments,
             bool wide_offsets);
/// One of ir/approximations.hpp's functions.
Bundle expand(const ir::Expr& function, std::span<const Bundle> arguments);

/// a * b + c, fused where the target can.
Reg multiply_add(const Reg& a, const Reg& b, const Reg& c);
/// c plus the products of the two bf16 halves of each of a's and b's 32-bit lanes.
Reg multiply_add_pairs(const Reg& a, const Reg& b, const Reg& c);

/// What an element of `dtype` is in memory, and the conversions from it and to it.
Kind stored_kind(DType dtype);
Reg from_stored(const Reg& stored, DType dtype);
Reg to_stored(const Reg& value, DType dtype);

Reg identity(Builder& b, ir::Reduction reduction, Type type);
Reg combine(ir::Reduction reduction, const Reg& a, const Reg& b);
/// Lane by lane, as a tree.
Reg combine_all(ir::Reduction reduction, Regs values);
/// `running` combined with all of `values`, lane by lane.
Reg accumulate(ir::Reduction reduction, const Reg& running, const Regs& values);
/// All lanes into one scalar.
Reg fold(ir::Reduction reduction, Reg vector);
/// Lane i of the result is the fold of `vectors[i]`, at about a third of the cost for each. There
/// are no more vectors than lanes.
Reg fold_each(ir::Reduction reduction, Regs vectors);

}  // namespace andon::codegen::cpu
