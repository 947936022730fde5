// Prints a part of a kernel's Expr as one GLSL function.
#pragma once

#include <string>
#include <string_view>

#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/shader_writer.hpp"

namespace andon::codegen::vulkan {

/// The names of the globals that `main` sets up.
std::string buffer_name(const ir::Kernel& kernel, int buffer);
std::string parameter_name(int parameter);
std::string guard_flag_name(int slot);

class FunctionPrinter {
 public:
  /// The helpers that its functions call are added to `library`.
  FunctionPrinter(const ir::Kernel& kernel, Library& library, bool wide_offsets)
      : kernel_(kernel), library_(library), scalars_(library, wide_offsets) {}

  std::string dim(const ir::Dim& dim) const;
  /// The GLSL for a load's or a store's address at the position `at`, moved by `lane` along `axis`
  /// and then by `offset` elements.
  std::string address(ir::ExprId access, int axis = -1, std::string_view lane = {},
                      std::string_view offset = {}) const;
  std::string print(const Function& function);

 private:
  class Body;

  const ir::Kernel& kernel_;
  Library& library_;
  ScalarPrinter scalars_;
};

}  // namespace andon::codegen::vulkan
