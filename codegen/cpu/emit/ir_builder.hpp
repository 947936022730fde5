// A small embedded language for writing LLVM IR: values with operators, variables and structured
// loops. It uses LLVM's C API, which is stable between releases and quick to compile against.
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
#include "codegen/cpu/emit/owned.hpp"

namespace andon::codegen::cpu {

class IrBuilder;

/// The element type of an LLVM value.
enum class Kind : std::uint8_t { i1, i8, i16, i32, i64, f16, bf16, f32, f64, ptr };
int bytes_of(Kind kind);
bool is_float_kind(Kind kind);

struct Type {
  Kind kind = Kind::i64;
  int lanes = 1;  ///< 1 is a scalar.
  bool is_float() const { return is_float_kind(kind); }
  bool operator==(const Type&) const = default;
};

/// An SSA value (a virtual register), or an integer literal that takes the type of the other
/// operand. Arithmetic on literals is folded at once, so with constant shapes many loops and
/// branches are never emitted.
struct Reg {
  Reg(std::int64_t number = 0) : literal(number) {}
  Reg(IrBuilder* owner, LLVMValueRef value, Type of) : builder(owner), ref(value), type(of) {}
  bool is_literal() const { return ref == nullptr; }
  bool is(std::int64_t number) const { return is_literal() && literal == number; }

  IrBuilder* builder = nullptr;
  LLVMValueRef ref = nullptr;
  Type type{};
  std::int64_t literal = 0;
};
using Regs = std::vector<Reg>;

// When one operand is a vector, a scalar is broadcast. Integers wrap, compare as signed and shift
// arithmetically, but their `/` and `%` are only for operands that are not negative. Floats compare
// as in C.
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
/// Whether either float is NaN.
Reg unordered(const Reg& a, const Reg& b);
Reg negate(const Reg& a);
Reg signed_quotient(const Reg& a, const Reg& b);
Reg select(const Reg& condition, const Reg& a, const Reg& b);
/// These three are for integers only.
Reg min(const Reg& a, const Reg& b);
Reg max(const Reg& a, const Reg& b);
inline Reg ceil_div(const Reg& a, const Reg& b) { return (a + (b - 1)) / b; }

/// Converts the value. Integers other than i1 are signed. The result is undefined for a float that
/// doesn't fit the integer.
Reg convert(const Reg& a, Kind kind);
Reg zero_extend(const Reg& a, Kind kind);
Reg sign_extend(const Reg& a, Kind kind);
/// Reinterprets the bits, as however many lanes of `kind` they fill.
Reg bitcast(const Reg& a, Kind kind);
/// Lane i of the result is lane `indices[i]` of a and b laid end to end.
Reg shuffle_lanes(const Reg& a, const Reg& b, std::span<const int> indices);
/// `count` lanes of `a`, from `first` on. Those past the end of `a` are unspecified.
Reg extract_lanes(const Reg& a, int first, int count);
Reg any_lane(const Reg& mask);
/// How many lanes of `mask` are true, as an i64.
Reg count_lanes(const Reg& mask);
Reg insert_lane(const Reg& vector, int lane, const Reg& scalar);

/// LLVM's getelementptr: the address of element `index`. A vector of indices gives a vector of
/// addresses.
Reg gep(const Reg& pointer, Kind kind, const Reg& index);
/// A pointer as an i64.
Reg address_bits(const Reg& pointer);
Reg load(const Reg& pointer, Type type);
/// A load from memory that the kernel never writes, which LLVM may therefore reuse and hoist.
Reg load_invariant(const Reg& pointer, Type type);
/// A volatile load, which stays where it is emitted. LLVM would otherwise move neighbouring loads
/// together, even if it must then spill them.
Reg load_in_order(const Reg& pointer, Type type);
void store(const Reg& pointer, const Reg& value);
/// A non-temporal store, to an address that is a multiple of the value's size. The function must
/// call `end_streaming` before it returns.
void store_streaming(const Reg& pointer, const Reg& value);
/// A fence that orders this thread's non-temporal stores before its later ones.
void end_streaming(IrBuilder& builder);
/// A relaxed atomic store, for a word that several threads may set.
void store_atomic(const Reg& pointer, const Reg& value);
/// These gather and scatter when `pointer` is a vector. Lanes that are masked off read as 0.
Reg load_masked(const Reg& pointer, Type type, const Reg& mask);
void store_masked(const Reg& pointer, const Reg& value, const Reg& mask);
/// Stores the lanes of `value` where `mask` is true next to each other, in order. What follows them
/// may be overwritten too, up to the length of `value`.
void store_compressed(const Reg& pointer, const Reg& value, const Reg& mask);
void prefetch(const Reg& pointer);

/// A mutable value. It lives in a stack slot, which LLVM then promotes to a register.
class Variable {
 public:
  Variable(IrBuilder& builder, const Reg& initial);
  Reg get() const { return load(slot_, type_); }
  void set(const Reg& value) const;

 private:
  Reg slot_;
  Type type_;
};

/// Owns one LLVM module, and writes into its current function.
class IrBuilder {
 public:
  static constexpr int kMostWidth = 4;

  using Block = std::function<void()>;
  using FunctionBody = std::function<void(const Regs& arguments)>;

  explicit IrBuilder(const CpuTarget& target);
  IrBuilder(const IrBuilder&) = delete;
  IrBuilder& operator=(const IrBuilder&) = delete;
  ~IrBuilder();

  const CpuTarget& target() const { return target_; }
  /// The 32-bit lanes of one vector register.
  int register_lanes() const { return target_.vector_bytes / 4; }
  /// The lanes of a vector: those of one register, unless it has been widened.
  int lanes() const { return register_lanes() * width_; }
  /// From here on, a vector has this many times a register's 32-bit lanes, up to kMostWidth.
  void set_width(int width) {
    width_ = width;
    was_widened_ = was_widened_ || width > 1;
  }
  bool was_widened() const { return was_widened_; }
  Type vector(Kind kind = Kind::f32) const { return {kind, lanes()}; }

  /// Gives `value` the type `type`: a literal becomes a constant, and a scalar is broadcast.
  Reg as(const Reg& value, Type type);
  /// A float constant.
  Reg real(double value, Type type = {Kind::f32});
  /// The vector 0, 1, 2, ...
  Reg iota(Type type);
  /// The address of constant zeros, enough for a vector of any type. A load whose predicate is
  /// false reads these.
  Reg zeros();
  /// Memory on the stack, aligned to a cache line.
  Reg stack_array(std::int64_t bytes);
  /// Calls an intrinsic whose operands and result all have one type.
  Reg math(std::string_view name, Regs operands);
  /// Calls any intrinsic. `overloads` are the types that complete its name.
  Reg intrinsic(std::string_view name, const std::vector<Type>& overloads, const Regs& operands,
                Type result = {});

  /// Emits `for (i = begin; i < end; i += step)`, where step > 0.
  void loop(const Reg& begin, const Reg& end, const Reg& step,
            const std::function<void(const Reg&)>& body);
  /// The same, but each iteration returns its own step.
  void loop_by(const Reg& begin, const Reg& end, const std::function<Reg(const Reg&)>& body);
  /// Emits a branch. With a literal condition, only the side that is taken is emitted.
  void if_then(const Reg& condition, const Block& then, const Block& otherwise = {});

  /// Defines an exported function that returns nothing.
  void define(const std::string& name, const std::vector<Type>& parameters,
              const FunctionBody& body);
  /// Emits `body` as a separate function and calls it, so that it has all the registers to itself.
  /// It may use no value but its arguments. Arguments that are literals stay literals inside it.
  void outline(const std::string& name, const Regs& arguments, const FunctionBody& body);

  LLVMModuleRef module() const { return module_.get(); }
  LLVMBuilderRef cursor() const { return cursor_.get(); }
  LLVMContextRef context() const { return context_.get(); }
  LLVMTypeRef lower(Type type) const;
  /// A stack slot for one value. It is allocated in the function's entry block, so that LLVM can
  /// promote it.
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
  int width_ = 1;
  bool was_widened_ = false;
};

}  // namespace andon::codegen::cpu
