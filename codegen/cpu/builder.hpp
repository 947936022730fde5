// A small language for writing LLVM IR: values with operators, variables and structured loops.
// It stands on LLVM's C API, which is stable between releases and quick to compile against.
#pragma once

#include <llvm-c/Types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "andon/target.hpp"
#include "codegen/cpu/owned.hpp"

namespace andon::codegen::cpu {

class Builder;

enum class Kind : std::uint8_t { i1, i8, i16, i32, i64, f16, bf16, f32, f64, ptr };
int bytes_of(Kind kind);

struct Type {
  Kind kind = Kind::i64;
  int lanes = 1;  ///< 1 is a scalar.
  bool is_float() const { return kind >= Kind::f16 && kind <= Kind::f64; }
  bool operator==(const Type&) const = default;
};

/// An SSA value, or an integer literal that takes the type of the value beside it. Arithmetic on
/// literals folds at once, so that constant shapes remove loops and branches as they are written.
struct Reg {
  Reg(std::int64_t number = 0) : literal(number) {}
  Reg(Builder* owner, LLVMValueRef value, Type of) : builder(owner), ref(value), type(of) {}
  bool is_literal() const { return ref == nullptr; }
  bool is(std::int64_t number) const { return is_literal() && literal == number; }

  Builder* builder = nullptr;
  LLVMValueRef ref = nullptr;
  Type type{};
  std::int64_t literal = 0;
};
using Regs = std::vector<Reg>;

// A scalar beside a vector is broadcast. Integers wrap, compare as signed and shift arithmetically;
// their `/` and `%` are for operands that are not negative. Floats compare as in C.
Reg operator+(const Reg& a, const Reg& b);
Reg operator-(const Reg& a, const Reg& b);
Reg operator*(const Reg& a, const Reg& b);
Reg operator/(const Reg& a, const Reg& b);
Reg operator%(const Reg& a, const Reg& b);
Reg operator&(const Reg& a, const Reg& b);
Reg operator|(const Reg& a, const Reg& b);
Reg operator^(const Reg& a, const Reg& b);
Reg operator<<(const Reg& a, const Reg& b);
Reg operator>>(const Reg& a, const Reg& b);
Reg operator<(const Reg& a, const Reg& b);
Reg operator<=(const Reg& a, const Reg& b);
inline Reg operator>(const Reg& a, const Reg& b) { return b < a; }
inline Reg operator>=(const Reg& a, const Reg& b) { return b <= a; }
Reg operator!(const Reg& a);
Reg equal(const Reg& a, const Reg& b);
Reg unordered(const Reg& a, const Reg& b);
Reg negate(const Reg& a);
Reg signed_quotient(const Reg& a, const Reg& b);
Reg select(const Reg& condition, const Reg& a, const Reg& b);
/// Of integers.
Reg min(const Reg& a, const Reg& b);
Reg max(const Reg& a, const Reg& b);
inline Reg ceil_div(const Reg& a, const Reg& b) { return (a + (b - 1)) / b; }

/// By value. Integers are signed, but for i1; a float that doesn't fit an integer is undefined.
Reg convert(const Reg& a, Kind kind);
Reg zero_extend(const Reg& a, Kind kind);
Reg sign_extend(const Reg& a, Kind kind);
/// The same bits, in as many lanes as they fill.
Reg bitcast(const Reg& a, Kind kind);
/// Lane i is lane `picks[i]` of a followed by b.
Reg pick_lanes(const Reg& a, const Reg& b, std::span<const int> picks);
/// `count` lanes from `first` on. Those past the end of `a` hold anything.
Reg lanes_of(const Reg& a, int first, int count);
Reg any_lane(const Reg& mask);
Reg with_lane(const Reg& vector, int lane, const Reg& scalar);

/// The address of element `index`; a vector of addresses for a vector of indices.
Reg at(const Reg& pointer, Kind kind, const Reg& index);
Reg address_bits(const Reg& pointer);
Reg load(const Reg& pointer, Type type);
/// For memory that the kernel never writes, so that the load may be shared and hoisted.
Reg load_invariant(const Reg& pointer, Type type);
/// Stays where it is written. LLVM gathers neighbouring loads, even if it must then spill them.
Reg load_in_order(const Reg& pointer, Type type);
void store(const Reg& pointer, const Reg& value);
/// Past the caches, to an address that is a multiple of the value's size. See `end_streaming`.
void store_streaming(const Reg& pointer, const Reg& value);
/// Makes this thread's streaming stores visible as others are.
void end_streaming(Builder& builder);
/// For a word that several threads may set.
void store_atomic(const Reg& pointer, const Reg& value);
/// These gather and scatter when `pointer` is a vector. Lanes that are masked off read as 0.
Reg load_masked(const Reg& pointer, Type type, const Reg& mask);
void store_masked(const Reg& pointer, const Reg& value, const Reg& mask);
void prefetch(const Reg& pointer);

/// A mutable value, which becomes a register.
class Variable {
 public:
  Variable(Builder& builder, const Reg& initial);
  Reg get() const { return load(slot_, type_); }
  void set(const Reg& value) const;

 private:
  Reg slot_;
  Type type_;
};

/// Owns one LLVM module, and writes into its current function.
class Builder {
 public:
  using Block = std::function<void()>;
  using FunctionBody = std::function<void(const Regs& arguments)>;

  explicit Builder(const CpuTarget& target);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  const CpuTarget& target() const { return target_; }
  /// The 32-bit lanes of one vector register.
  int lanes() const { return target_.vector_bytes / 4; }
  Type vector(Kind kind = Kind::f32) const { return {kind, lanes()}; }

  /// `value` in `type`: a literal is made, and a scalar is broadcast.
  Reg as(const Reg& value, Type type);
  Reg real(double value, Type type = {Kind::f32});
  /// 0, 1, 2, ...
  Reg iota(Type type);
  /// The address of a vector's worth of zeros, of any type.
  Reg zeros();
  /// Memory on the stack, aligned to a cache line.
  Reg stack(std::int64_t bytes);
  /// An intrinsic whose operands and result have one type.
  Reg math(std::string_view name, Regs operands);
  Reg intrinsic(std::string_view name, const std::vector<Type>& overloads, const Regs& operands,
                Type result = {});

  /// for (i = begin; i < end; i += step), with step > 0.
  void loop(const Reg& begin, const Reg& end, const Reg& step,
            const std::function<void(const Reg&)>& body);
  /// The same, where the body gives each step.
  void loop_by(const Reg& begin, const Reg& end, const std::function<Reg(const Reg&)>& body);
  void when(const Reg& condition, const Block& then, const Block& otherwise = {});

  /// Defines an exported function that returns nothing.
  void define(const std::string& name, const std::vector<Type>& parameters,
              const FunctionBody& body);
  /// Calls `body` as a function of its own, which gets all the registers. It may use no value but
  /// its arguments, among which literals stay literals.
  void outline(const std::string& name, const Regs& arguments, const FunctionBody& body);

  LLVMModuleRef module() const { return module_.get(); }
  LLVMBuilderRef cursor() const { return cursor_.get(); }
  LLVMContextRef context() const { return context_.get(); }
  LLVMTypeRef lower(Type type) const;
  /// Stack memory for one value, in the function's first block.
  Reg slot(LLVMTypeRef type);

 private:
  LLVMValueRef function(const std::string& name, const std::vector<Type>& parameters,
                        const FunctionBody& body);
  LLVMBasicBlockRef block(const char* name);
  void enter(LLVMBasicBlockRef block);

  const CpuTarget& target_;
  Owned<LLVMOpaqueContext> context_;
  Owned<LLVMOpaqueModule> module_;
  Owned<LLVMOpaqueBuilder> cursor_;
  LLVMValueRef function_ = nullptr;
};

}  // namespace andon::codegen::cpu
