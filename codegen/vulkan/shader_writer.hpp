// Writes one compute shader: a kernel's hooks as GLSL functions, then a skeleton that calls them.
//
// A skeleton defines `void run()`, which each invocation of each workgroup calls once. It may use
//   Index                    int, or int64_t with wide offsets
//   Position                 Index[RANK]: a coordinate along each of the kernel's axes
//   THREADS                  the workgroup's size, all along x
//   SUBGROUP_SIZE            the Target's; only after `use_subgroups`
//   Index workgroup, int pass, uint64_t workspace
//   Position origin()        all zeros
// and all that common.glsl, scalar.glsl and work_order.glsl define. Only what a shader uses is
// printed in it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/vulkan/shader.hpp"

namespace andon::codegen {

/// A value that a function takes, or gives through an `out` parameter.
struct Operand {
  ir::ExprId id = ir::kNoExpr;  ///< An input with none is a parameter that goes unused.
  ir::Type type = ir::Type::f32;
  /// In a function over a run: an array with an element for each lane, rather than one value.
  bool per_lane = true;
};

/// `void name(Position at, inputs..., out outputs...)`. It computes the outputs and effects from
/// the inputs, which are `result`s or any values that the skeleton has kept from another function.
struct Function {
  std::string name;
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::vector<ir::ExprId> effects{};
  /// With an axis, it covers `lanes` positions along it, from `at`, whose coordinate there must be
  /// a multiple of `lanes`. Consecutive elements move in the widest pieces that their alignment
  /// allows. `lanes` is a power of two up to 16; per-lane operands are arrays even when it is 1.
  int axis = -1;
  int lanes = 1;
  /// The run may cross the axis's end, or lie past it. Lanes beyond touch no memory, trip no guard
  /// and give 0. When false, the caller sees to it that all are inside. The other axes are always
  /// the caller's to check.
  bool clipped = false;
  /// When clipped, only the code for edges is written: the caller has its own for whole runs.
  bool edges_only = false;
};

class ShaderWriter {
 public:
  ShaderWriter(const Target& target, const ir::Kernel& kernel, const planner::Schedule& schedule);
  ~ShaderWriter();
  ShaderWriter(const ShaderWriter&) = delete;
  ShaderWriter& operator=(const ShaderWriter&) = delete;

  const ir::Kernel& kernel() const;
  const GpuTarget& target() const;

  /// `#extension name : require`.
  void require(std::string_view extension);
  /// Turns on subgroup arithmetic and shuffles, defines SUBGROUP_SIZE, and pins that size if the
  /// Target can. Where it can't, gl_SubgroupSize may differ and subgroups may be partly filled.
  void use_subgroups();
  /// `#define name text`.
  void define(std::string_view name, std::string_view text);
  void define(std::string_view name, std::int64_t value);
  /// Declares `Index name`, which holds GpuChoices::extras[slot].
  void extra(std::string_view name, int slot);

  /// An expression of type Index.
  std::string dim(const ir::Dim& dim) const;
  /// The product of these axes' extents, likewise; 1 for none.
  std::string extent_product(std::span<const int> axes) const;
  /// `result(slot)` as an input, whether or not the kernel uses it.
  Operand result(int slot, ir::Type type, bool per_lane = true) const;
  /// Any of the kernel's values as an input or an output.
  Operand value(ir::ExprId id, bool per_lane = true) const;

  void function(const Function& function);
  /// `void name(inout Position at, Index number)`, which sets these axes' coordinates from their
  /// row-major number.
  void unflatten(std::string_view name, std::span<const int> axes);
  /// `uint64_t name(Position at)`: the address that a load with no `offset()` reads, or a store
  /// writes.
  void address(std::string_view name, ir::ExprId load_or_store);
  /// Any GLSL at file scope. Text and functions appear in the order in which they were added.
  void text(std::string_view glsl);
  /// Adds an embedded file, such as "shaders/map.comp". `#if`, `#elif` and `#else` are resolved
  /// here when the condition is one name, maybe after `!`, that `define` gave a number; so readers
  /// see only the code that runs. `$t` stands for `operand`, and `$T` for it in capitals.
  void file(std::string_view path, std::string_view operand = {});

  Shader finish(std::string name, int threads);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace andon::codegen
