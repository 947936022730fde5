#include "codegen/cpu/emit/ir_builder.hpp"

#include <llvm-c/Core.h>

#include <algorithm>
#include <utility>

#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

void add_attribute(LLVMContextRef context, LLVMValueRef function, std::string_view name) {
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(context, kind, 0));
}

std::vector<LLVMValueRef> refs(const Regs& values) {
  std::vector<LLVMValueRef> result;
  result.reserve(values.size());
  for (const Reg& value : values) result.push_back(value.ref);
  return result;
}

}  // namespace

int bytes_of(Kind kind) {
  switch (kind) {
    case Kind::i1:
    case Kind::i8: return 1;
    case Kind::i16:
    case Kind::f16:
    case Kind::bf16: return 2;
    case Kind::i32:
    case Kind::f32: return 4;
    case Kind::i64:
    case Kind::f64:
    case Kind::ptr: return 8;
  }
  unhandled_enumerator();
}

bool is_float_kind(Kind kind) {
  switch (kind) {
    case Kind::f16:
    case Kind::bf16:
    case Kind::f32:
    case Kind::f64: return true;
    case Kind::i1:
    case Kind::i8:
    case Kind::i16:
    case Kind::i32:
    case Kind::i64:
    case Kind::ptr: return false;
  }
  unhandled_enumerator();
}

Variable::Variable(IrBuilder& builder, const Reg& initial)
    : slot_(builder.slot(builder.lower(initial.type))), type_(initial.type) {
  set(initial);
}

void Variable::set(const Reg& value) const { store(slot_, slot_.builder->as(value, type_)); }

IrBuilder::IrBuilder(const CpuTarget& target)
    : target_(target),
      context_(LLVMContextCreate(), LLVMContextDispose),
      module_(LLVMModuleCreateWithNameInContext("kernel", context()), LLVMDisposeModule),
      cursor_(LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder) {}

IrBuilder::~IrBuilder() = default;

LLVMTypeRef IrBuilder::lower(Type type) const {
  const auto element = [&] {
    switch (type.kind) {
      case Kind::i1: return LLVMInt1TypeInContext(context());
      case Kind::f16: return LLVMHalfTypeInContext(context());
      case Kind::bf16: return LLVMBFloatTypeInContext(context());
      case Kind::f32: return LLVMFloatTypeInContext(context());
      case Kind::f64: return LLVMDoubleTypeInContext(context());
      case Kind::ptr: return LLVMPointerTypeInContext(context(), 0);
      case Kind::i8:
      case Kind::i16:
      case Kind::i32:
      case Kind::i64: return LLVMIntTypeInContext(context(), 8 * bytes_of(type.kind));
    }
    unhandled_enumerator();
  }();
  return type.lanes == 1 ? element : LLVMVectorType(element, type.lanes);
}

Reg IrBuilder::as(const Reg& value, Type type) {
  const Type element{type.kind};
  if (value.is_literal()) {
    if (type.is_float()) return real(static_cast<double>(value.literal), type);
    const int unused = type.kind == Kind::i1 ? 63 : 64 - 8 * bytes_of(type.kind);
    const auto bits = static_cast<std::uint64_t>(value.literal) << unused >> unused;
    return as({this, LLVMConstInt(lower(element), bits, 0), element}, type);
  }
  if (value.type == type) return value;
  ensure(value.type == element, "a generated value has the wrong type");
  const Reg first = insert_lane({this, LLVMGetPoison(lower(type)), type}, 0, value);
  return shuffle_lanes(first, first, std::vector<int>(type.lanes, 0));
}

Reg IrBuilder::real(double value, Type type) {
  return as({this, LLVMConstReal(lower({type.kind}), value), {type.kind}}, type);
}

Reg IrBuilder::iota(Type type) {
  Regs numbers;
  for (int lane = 0; lane < type.lanes; ++lane) numbers.push_back(as(lane, {type.kind}));
  return {this, LLVMConstVector(refs(numbers).data(), type.lanes), type};
}

Reg IrBuilder::zeros() {
  LLVMValueRef global = LLVMGetNamedGlobal(module(), "zeros");
  if (global == nullptr) {
    LLVMTypeRef type = lower({Kind::i64, kMostWidth * register_lanes()});
    global = LLVMAddGlobal(module(), type, "zeros");
    LLVMSetInitializer(global, LLVMConstNull(type));
    LLVMSetGlobalConstant(global, 1);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
  }
  return {this, global, {Kind::ptr}};
}

Reg IrBuilder::slot(LLVMTypeRef type) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(cursor());
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(function_);
  LLVMPositionBuilder(cursor(), entry, LLVMGetFirstInstruction(entry));
  LLVMValueRef memory = LLVMBuildAlloca(cursor(), type, "");
  LLVMPositionBuilderAtEnd(cursor(), current);
  return {this, memory, {Kind::ptr}};
}

Reg IrBuilder::stack_array(std::int64_t bytes) {
  const Reg memory = slot(LLVMArrayType2(lower({Kind::i8}), bytes));
  LLVMSetAlignment(memory.ref, 64);
  return memory;
}

Reg IrBuilder::math(std::string_view name, Regs operands) {
  Type type;
  for (const Reg& operand : operands) {
    if (!operand.is_literal()) type = {operand.type.kind, std::max(type.lanes, operand.type.lanes)};
  }
  for (Reg& operand : operands) operand = as(operand, type);
  return intrinsic(name, {type}, operands, type);
}

Reg IrBuilder::intrinsic(std::string_view name, const std::vector<Type>& overloads,
                         const Regs& operands, Type result) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  ensure(id != 0, "LLVM has no intrinsic ", name);
  std::vector<LLVMTypeRef> types;
  types.reserve(overloads.size());
  for (const Type type : overloads) types.push_back(lower(type));
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module(), id, types.data(), types.size());
  return {this,
          LLVMBuildCall2(cursor(), LLVMGlobalGetValueType(callee), callee, refs(operands).data(),
                         operands.size(), ""),
          result};
}

LLVMBasicBlockRef IrBuilder::block(const char* name) {
  return LLVMAppendBasicBlockInContext(context(), function_, name);
}

void IrBuilder::enter(LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(cursor()));
  LLVMPositionBuilderAtEnd(cursor(), block);
}

void IrBuilder::loop(const Reg& begin, const Reg& end, const Reg& step,
                     const std::function<void(const Reg&)>& body) {
  // A loop that is known to run at most once needs no counter.
  if (begin.is_literal() && end.is_literal() && step.is_literal() &&
      begin.literal + step.literal >= end.literal) {
    if (begin.literal < end.literal) body(begin);
    return;
  }
  loop_by(begin, end, [&](const Reg& index) {
    body(index);
    return step;
  });
}

void IrBuilder::loop_by(const Reg& begin, const Reg& end,
                        const std::function<Reg(const Reg&)>& body) {
  // The loop is emitted rotated, with its test at the bottom. The body is then sure to run, so LLVM
  // can hoist its invariant loads.
  if_then(begin < end, [&] {
    const Variable counter(*this, begin);
    LLVMBasicBlockRef top = block("loop");
    LLVMBuildBr(cursor(), top);
    enter(top);
    const Reg index = counter.get();
    const Reg step = as(body(index), {});
    const Reg next{this, LLVMBuildNSWAdd(cursor(), index.ref, step.ref, ""), {}};
    counter.set(next);
    LLVMBasicBlockRef done = block("done");
    LLVMBuildCondBr(cursor(), (next < end).ref, top, done);
    enter(done);
  });
}

void IrBuilder::if_then(const Reg& condition, const Block& then, const Block& otherwise) {
  if (condition.is_literal()) {
    if (const Block& taken = condition.literal != 0 ? then : otherwise) taken();
    return;
  }
  LLVMBasicBlockRef yes = block("then");
  LLVMBasicBlockRef join = block("join");
  LLVMBasicBlockRef no = otherwise ? block("else") : join;
  LLVMBuildCondBr(cursor(), condition.ref, yes, no);
  enter(yes);
  then();
  LLVMBuildBr(cursor(), join);
  if (otherwise) {
    enter(no);
    otherwise();
    LLVMBuildBr(cursor(), join);
  }
  enter(join);
}

LLVMValueRef IrBuilder::function(const std::string& name, const std::vector<Type>& parameters,
                                 const FunctionBody& body) {
  std::vector<LLVMTypeRef> types;
  types.reserve(parameters.size());
  for (const Type type : parameters) types.push_back(lower(type));
  LLVMValueRef defined = LLVMAddFunction(
      module(), name.c_str(),
      LLVMFunctionType(LLVMVoidTypeInContext(context()), types.data(), types.size(), 0));
  add_attribute(context(), defined, "nounwind");
  Regs arguments;
  for (unsigned i = 0; i < parameters.size(); ++i) {
    arguments.emplace_back(this, LLVMGetParam(defined, i), parameters[i]);
  }
  LLVMBasicBlockRef resume = LLVMGetInsertBlock(cursor());
  LLVMValueRef caller = std::exchange(function_, defined);
  LLVMPositionBuilderAtEnd(cursor(), block("entry"));
  body(arguments);
  LLVMBuildRetVoid(cursor());
  function_ = caller;
  if (caller != nullptr) LLVMPositionBuilderAtEnd(cursor(), resume);
  return defined;
}

void IrBuilder::define(const std::string& name, const std::vector<Type>& parameters,
                       const FunctionBody& body) {
  function(name, parameters, body);
}

void IrBuilder::outline(const std::string& name, const Regs& arguments, const FunctionBody& body) {
  Regs passed;
  std::vector<Type> types;
  for (const Reg& argument : arguments) {
    if (argument.is_literal()) continue;
    passed.push_back(argument);
    types.push_back(argument.type);
  }
  LLVMValueRef callee = function(name, types, [&](const Regs& received) {
    Regs all = arguments;
    auto next = received.begin();
    for (Reg& argument : all) {
      if (!argument.is_literal()) argument = *next++;
    }
    body(all);
  });
  LLVMSetLinkage(callee, LLVMInternalLinkage);
  LLVMBuildCall2(cursor(), LLVMGlobalGetValueType(callee), callee, refs(passed).data(),
                 passed.size(), "");
}

}  // namespace andon::codegen::cpu
