// Prints an Expr's scalar instructions as GLSL.
#pragma once

#include <span>
#include <string>

#include "codegen/vulkan/emit/glsl_text.hpp"
#include "ir/kernel/expr.hpp"

namespace andon::codegen::vulkan {

/// "float", "int", "int64_t", "bool" or "Index".
std::string_view glsl_type(ir::Type type);

class ScalarPrinter {
 public:
  /// The approximations that it uses are added to `library`.
  ScalarPrinter(Library& library, bool wide_offsets) : library_(library), wide_(wide_offsets) {}

  std::string literal(ir::Type type, ir::Number number) const;
  /// The value of a `scalar` or a `round` instruction, given those of its arguments.
  std::string expression(const ir::Expr& expr, const ir::Instr& instr,
                         std::span<const std::string> args);
  /// The line that gives an instruction's value a name.
  static std::string declaration(const ir::Instr& instr, std::string_view name,
                                 std::string_view value);
  /// The GLSL condition under which `value` trips the guard.
  static std::string guard_test(const ir::Instr& guard, ir::Type type, std::string_view value);

 private:
  std::string operation(const ir::Expr& expr, const ir::Instr& instr,
                        std::span<const std::string> args);
  std::string approximation(ir::ScalarOp op, ir::Type type);
  /// Adds `expr` to the library as a function, whose statements follow those in `body`.
  void define_function(const std::string& name, ir::ScalarOp op, ir::Type type,
                       const ir::Expr& expr, std::string body);

  Library& library_;
  bool wide_;
  bool native_exp_ = true;
  /// The integers within a float op's approximation never hold a user's expression, so they need
  /// no OPAQUE.
  bool in_float_function_ = false;
};

}  // namespace andon::codegen::vulkan
