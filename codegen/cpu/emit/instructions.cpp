// The operators and free functions of ir_builder.hpp. Most emit one LLVM instruction.
#include <llvm-c/Core.h>
#include <llvm/Config/llvm-config.h>

#include <algorithm>
#include <numeric>

#include "codegen/cpu/emit/ir_builder.hpp"

namespace andon::codegen::cpu {
namespace {

/// Two operands converted to one type. At least one must not be a literal.
struct Operands {
  Operands(const Reg& a, const Reg& b)
      : builder((a.is_literal() ? b : a).builder),
        type{(a.is_literal() ? b : a).type.kind, std::max(a.type.lanes, b.type.lanes)},
        left(builder->as(a, type).ref),
        right(builder->as(b, type).ref) {}
  IrBuilder* builder;
  Type type;
  LLVMValueRef left;
  LLVMValueRef right;
};

bool literals(const Reg& a, const Reg& b) { return a.is_literal() && b.is_literal(); }

Reg binary(const Reg& a, const Reg& b, LLVMOpcode integers, LLVMOpcode floats = LLVMUnreachable) {
  const Operands pair(a, b);
  const LLVMOpcode opcode = pair.type.is_float() ? floats : integers;
  return {pair.builder, LLVMBuildBinOp(pair.builder->cursor(), opcode, pair.left, pair.right, ""),
          pair.type};
}

Reg compare(const Reg& a, const Reg& b, LLVMIntPredicate integers, LLVMIntPredicate booleans,
            LLVMRealPredicate floats) {
  const Operands pair(a, b);
  LLVMBuilderRef cursor = pair.builder->cursor();
  const LLVMIntPredicate predicate = pair.type.kind == Kind::i1 ? booleans : integers;
  return {pair.builder,
          pair.type.is_float() ? LLVMBuildFCmp(cursor, floats, pair.left, pair.right, "")
                               : LLVMBuildICmp(cursor, predicate, pair.left, pair.right, ""),
          {Kind::i1, pair.type.lanes}};
}

Reg cast(LLVMOpcode opcode, const Reg& a, Type type) {
  if (a.type == type) return a;
  IrBuilder& b = *a.builder;
  return {&b, LLVMBuildCast(b.cursor(), opcode, a.ref, b.lower(type), ""), type};
}

/// Before LLVM 22, a masked access takes its alignment as an operand, which this inserts at
/// `place`.
Regs with_alignment(Regs operands, [[maybe_unused]] int place, [[maybe_unused]] Kind kind) {
#if LLVM_VERSION_MAJOR < 22
  const Reg alignment = operands[0].builder->as(bytes_of(kind), {Kind::i32});
  operands.insert(operands.begin() + place, alignment);
#endif
  return operands;
}

void annotate(IrBuilder& b, LLVMValueRef instruction, std::string_view kind,
              std::vector<LLVMMetadataRef> operands) {
  LLVMMetadataRef node = LLVMMDNodeInContext2(b.context(), operands.data(), operands.size());
  LLVMSetMetadata(instruction, LLVMGetMDKindIDInContext(b.context(), kind.data(), kind.size()),
                  LLVMMetadataAsValue(b.context(), node));
}

LLVMValueRef build_store(const Reg& pointer, const Reg& value) {
  LLVMValueRef instruction = LLVMBuildStore(pointer.builder->cursor(), value.ref, pointer.ref);
  LLVMSetAlignment(instruction, bytes_of(value.type.kind));
  return instruction;
}

/// An i64 with a bit for each lane of `mask`.
Reg mask_bits(const Reg& mask) {
  IrBuilder& b = *mask.builder;
  LLVMTypeRef narrow = LLVMIntTypeInContext(b.context(), mask.type.lanes);
  LLVMValueRef bits = LLVMBuildBitCast(b.cursor(), mask.ref, narrow, "");
  return {&b, LLVMBuildZExt(b.cursor(), bits, b.lower({}), ""), {}};
}

/// AVX2 can't compress a vector, but it can permute eight lanes. A table has each mask's indices.
Reg compress_by_table(const Reg& value, const Reg& mask) {
  constexpr int kLanes = 8;
  IrBuilder& b = *value.builder;
  LLVMValueRef table = LLVMGetNamedGlobal(b.module(), "compressions");
  if (table == nullptr) {
    std::string bytes(kLanes << kLanes, 0);
    for (unsigned bits = 0; bits < 1U << kLanes; ++bits) {
      unsigned next = bits * kLanes;
      for (char lane = 0; lane < kLanes; ++lane) {
        if ((bits >> lane & 1U) != 0) bytes[next++] = lane;
      }
    }
    LLVMValueRef contents = LLVMConstStringInContext2(b.context(), bytes.data(), bytes.size(), 1);
    table = LLVMAddGlobal(b.module(), LLVMTypeOf(contents), "compressions");
    LLVMSetInitializer(table, contents);
    LLVMSetGlobalConstant(table, 1);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
  }
  const Reg row = gep({&b, table, {Kind::ptr}}, Kind::i64, mask_bits(mask));
  const Reg indices = zero_extend(load(row, {Kind::i8, kLanes}), Kind::i32);
  return bitcast(
      b.intrinsic("llvm.x86.avx2.permd", {}, {bitcast(value, Kind::i32), indices}, indices.type),
      value.type.kind);
}

}  // namespace

Reg operator+(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal + b.literal;
  if (a.is(0)) return b;
  return b.is(0) ? a : binary(a, b, LLVMAdd, LLVMFAdd);
}

Reg operator-(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal - b.literal;
  return b.is(0) ? a : binary(a, b, LLVMSub, LLVMFSub);
}

Reg operator*(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal * b.literal;
  if (a.is_literal()) return b * a;
  if (b.is(0) && !a.type.is_float()) return 0;
  return b.is(1) ? a : binary(a, b, LLVMMul, LLVMFMul);
}

Reg operator/(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal / b.literal;
  if (b.is(1)) return a;
  const Operands pair(a, b);
  if (!pair.type.is_float() || pair.type.lanes == 1) return binary(a, b, LLVMUDiv, LLVMFDiv);
  // LLVM 21 folds a lane's quotient to 0, not NaN, when it knows that both operands are 0, as they
  // are in padding. The fence hides the divisor from that analysis, and emits no instruction.
  const Reg divisor =
      pair.builder->math("llvm.arithmetic.fence", {{pair.builder, pair.right, pair.type}});
  return binary({pair.builder, pair.left, pair.type}, divisor, LLVMUDiv, LLVMFDiv);
}

Reg operator%(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal % b.literal;
  return b.is(1) ? 0 : binary(a, b, LLVMURem);
}

Reg operator&(const Reg& a, const Reg& b) {
  return literals(a, b) ? a.literal & b.literal : binary(a, b, LLVMAnd);
}

Reg operator|(const Reg& a, const Reg& b) {
  return literals(a, b) ? a.literal | b.literal : binary(a, b, LLVMOr);
}

Reg operator^(const Reg& a, const Reg& b) { return binary(a, b, LLVMXor); }
Reg operator<<(const Reg& a, const Reg& b) { return binary(a, b, LLVMShl); }
Reg operator>>(const Reg& a, const Reg& b) { return binary(a, b, LLVMAShr); }
Reg signed_quotient(const Reg& a, const Reg& b) { return binary(a, b, LLVMSDiv); }

Reg operator<(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal < b.literal ? 1 : 0;
  return compare(a, b, LLVMIntSLT, LLVMIntULT, LLVMRealOLT);
}

Reg operator<=(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal <= b.literal ? 1 : 0;
  return compare(a, b, LLVMIntSLE, LLVMIntULE, LLVMRealOLE);
}

Reg equal(const Reg& a, const Reg& b) {
  if (literals(a, b)) return a.literal == b.literal ? 1 : 0;
  return compare(a, b, LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ);
}

Reg unordered(const Reg& a, const Reg& b) {
  return compare(a, b, LLVMIntNE, LLVMIntNE, LLVMRealUNO);
}

Reg operator!(const Reg& a) { return a.is_literal() ? equal(a, 0) : a ^ 1; }

Reg negate(const Reg& a) {
  if (!a.type.is_float()) return 0 - a;
  return {a.builder, LLVMBuildFNeg(a.builder->cursor(), a.ref, ""), a.type};
}

Reg select(const Reg& condition, const Reg& a, const Reg& b) {
  if (condition.is_literal()) {
    const Reg& taken = condition.literal != 0 ? a : b;
    const Reg& other = condition.literal != 0 ? b : a;
    // A literal would count as an i64, so it is converted to the type of the branch that is not
    // taken.
    return taken.is_literal() && other.type != Type{} ? other.builder->as(taken, other.type)
                                                      : taken;
  }
  IrBuilder& builder = *condition.builder;
  const Type type{(a.is_literal() ? b : a).type.kind,
                  std::max({condition.type.lanes, a.type.lanes, b.type.lanes})};
  const Reg yes = builder.as(a, type);
  const Reg no = builder.as(b, type);
  return {&builder, LLVMBuildSelect(builder.cursor(), condition.ref, yes.ref, no.ref, ""), type};
}

Reg min(const Reg& a, const Reg& b) {
  if (literals(a, b)) return std::min(a.literal, b.literal);
  return (a.is_literal() ? b : a).builder->math("llvm.smin", {a, b});
}

Reg max(const Reg& a, const Reg& b) {
  if (literals(a, b)) return std::max(a.literal, b.literal);
  return (a.is_literal() ? b : a).builder->math("llvm.smax", {a, b});
}

Reg convert(const Reg& a, Kind kind) {
  const Type type{kind, a.type.lanes};
  const bool widens = bytes_of(kind) > bytes_of(a.type.kind);
  if (a.type.kind == Kind::i1) return cast(type.is_float() ? LLVMUIToFP : LLVMZExt, a, type);
  if (kind == Kind::i1) return !equal(a, 0);
  if (!a.type.is_float()) {
    if (type.is_float()) return cast(LLVMSIToFP, a, type);
    return cast(widens ? LLVMSExt : LLVMTrunc, a, type);
  }
  if (!type.is_float()) return cast(LLVMFPToSI, a, type);
  return cast(widens ? LLVMFPExt : LLVMFPTrunc, a, type);
}

Reg zero_extend(const Reg& a, Kind kind) { return cast(LLVMZExt, a, {kind, a.type.lanes}); }
Reg sign_extend(const Reg& a, Kind kind) { return cast(LLVMSExt, a, {kind, a.type.lanes}); }

Reg bitcast(const Reg& a, Kind kind) {
  return cast(LLVMBitCast, a, {kind, a.type.lanes * bytes_of(a.type.kind) / bytes_of(kind)});
}

Reg shuffle_lanes(const Reg& a, const Reg& b, std::span<const int> indices) {
  IrBuilder& builder = *a.builder;
  std::vector<LLVMValueRef> mask;
  mask.reserve(indices.size());
  for (const int pick : indices) mask.push_back(builder.as(pick, {Kind::i32}).ref);
  return {&builder,
          LLVMBuildShuffleVector(builder.cursor(), a.ref, b.ref,
                                 LLVMConstVector(mask.data(), mask.size()), ""),
          {a.type.kind, static_cast<int>(indices.size())}};
}

Reg extract_lanes(const Reg& a, int first, int count) {
  IrBuilder& b = *a.builder;
  if (a.type.lanes == 1) return b.as(a, {a.type.kind, count});
  if (first == 0 && count == a.type.lanes) return a;
  if (count == 1) {
    return {&b, LLVMBuildExtractElement(b.cursor(), a.ref, b.as(first, {}).ref, ""), {a.type.kind}};
  }
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  for (int& pick : indices) pick = std::min(pick, a.type.lanes);
  return shuffle_lanes(a, b.as(0, a.type), indices);
}

Reg any_lane(const Reg& mask) {
  return mask.builder->intrinsic("llvm.vector.reduce.or", {mask.type}, {mask}, {Kind::i1});
}

Reg count_lanes(const Reg& mask) {
  IrBuilder& b = *mask.builder;
  return b.math("llvm.ctpop", {mask_bits(mask)});
}

Reg insert_lane(const Reg& vector, int lane, const Reg& scalar) {
  IrBuilder& b = *vector.builder;
  return {&b, LLVMBuildInsertElement(b.cursor(), vector.ref, scalar.ref, b.as(lane, {}).ref, ""),
          vector.type};
}

Reg gep(const Reg& pointer, Kind kind, const Reg& index) {
  if (index.is(0)) return pointer;
  IrBuilder& b = *pointer.builder;
  LLVMValueRef offset = b.as(index, index.type).ref;
  return {&b,
          LLVMBuildGEP2(b.cursor(), b.lower({kind}), pointer.ref, &offset, 1, ""),
          {Kind::ptr, std::max(pointer.type.lanes, index.type.lanes)}};
}

Reg address_bits(const Reg& pointer) { return cast(LLVMPtrToInt, pointer, {Kind::i64}); }

Reg load(const Reg& pointer, Type type) {
  IrBuilder& b = *pointer.builder;
  LLVMValueRef value = LLVMBuildLoad2(b.cursor(), b.lower(type), pointer.ref, "");
  LLVMSetAlignment(value, bytes_of(type.kind));
  return {&b, value, type};
}

Reg load_invariant(const Reg& pointer, Type type) {
  const Reg value = load(pointer, type);
  annotate(*pointer.builder, value.ref, "invariant.load", {});
  return value;
}

Reg load_in_order(const Reg& pointer, Type type) {
  const Reg value = load(pointer, type);
  LLVMSetVolatile(value.ref, 1);
  return value;
}

void store_streaming(const Reg& pointer, const Reg& value) {
  IrBuilder& b = *pointer.builder;
  LLVMValueRef instruction = build_store(pointer, value);
  LLVMSetAlignment(instruction, bytes_of(value.type.kind) * value.type.lanes);
  annotate(b, instruction, "nontemporal", {LLVMValueAsMetadata(b.as(1, {Kind::i32}).ref)});
}

void end_streaming(IrBuilder& builder) {
  if (builder.target().arch == "x86-64") builder.intrinsic("llvm.x86.sse.sfence", {}, {});
}

void store(const Reg& pointer, const Reg& value) { build_store(pointer, value); }

void store_atomic(const Reg& pointer, const Reg& value) {
  LLVMSetOrdering(build_store(pointer, value), LLVMAtomicOrderingMonotonic);
}

Reg load_masked(const Reg& pointer, Type type, const Reg& mask) {
  IrBuilder& b = *pointer.builder;
  const Regs operands{pointer, b.as(mask, {Kind::i1, type.lanes}), b.as(0, type)};
  return b.intrinsic(pointer.type.lanes == 1 ? "llvm.masked.load" : "llvm.masked.gather",
                     {type, pointer.type}, with_alignment(operands, 1, type.kind), type);
}

void store_masked(const Reg& pointer, const Reg& value, const Reg& mask) {
  IrBuilder& b = *pointer.builder;
  const Regs operands{value, pointer, b.as(mask, {Kind::i1, value.type.lanes})};
  b.intrinsic(pointer.type.lanes == 1 ? "llvm.masked.store" : "llvm.masked.scatter",
              {value.type, pointer.type}, with_alignment(operands, 2, value.type.kind));
}

void store_compressed(const Reg& pointer, const Reg& value, const Reg& mask) {
  IrBuilder& b = *pointer.builder;
  // One register is compressed at a time. LLVM 21 would join the halves of a wider vector with a
  // store that wrongly assumes an aligned address.
  const int lanes = std::min(value.type.lanes, b.target().vector_bytes / bytes_of(value.type.kind));
  const Type type{value.type.kind, lanes};
  const Reg rest{&b, LLVMGetUndef(b.lower(type)), type};
  const CpuTarget& target = b.target();
  const bool has_avx2 = target.arch == "x86-64" && target.vector_bytes == 32 && target.fma;
  Reg next = pointer;
  for (int first = 0; first < value.type.lanes; first += lanes) {
    const Reg kept = extract_lanes(mask, first, lanes);
    const Regs operands{extract_lanes(value, first, lanes), kept, rest};
    store(next, has_avx2 && lanes == 8
                    ? compress_by_table(operands[0], kept)
                    : b.intrinsic("llvm.experimental.vector.compress", {type}, operands, type));
    next = gep(next, type.kind, count_lanes(kept));
  }
}

void prefetch(const Reg& pointer) {
  IrBuilder& b = *pointer.builder;
  const Type word{Kind::i32};
  // The operands ask for a read, into L2, of data rather than instructions.
  b.intrinsic("llvm.prefetch", {pointer.type},
              {pointer, b.as(0, word), b.as(2, word), b.as(1, word)});
}

}  // namespace andon::codegen::cpu
