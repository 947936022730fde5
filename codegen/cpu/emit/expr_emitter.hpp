// Emits a kernel's Expr at one point of its index space, or over one run of vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/cpu/emit/arithmetic.hpp"
#include "codegen/cpu/emit/function_builder.hpp"

namespace andon::codegen::cpu {

/// A copy of `coordinates` with `position` along `axis`. An axis of -1 changes nothing.
Regs with_coordinate(Regs coordinates, int axis, const Reg& position);

/// Emits each instruction on demand, and once. A value that is the same in every lane is computed
/// as a scalar, and so is the address of a contiguous access. Hoisting what a loop doesn't change
/// is left to LLVM.
class ExprEmitter {
 public:
  ExprEmitter(FunctionBuilder& fn, Regs coordinates, const VectorRun& run = {});

  /// Uses `value` for `id` instead of computing it. It is one scalar for all the copies of the run,
  /// or one vector for each.
  void bind(ir::ExprId id, Unrolled value);
  /// The same for the skeleton's result numbered `slot`.
  void bind_result(int slot, const Unrolled& value);

  /// A vector for each copy of the run, or a scalar when the run has no axis.
  Unrolled value(ir::ExprId id) { return run({id}); }
  /// Emits a hook's effects, and gives its value if it has one.
  Unrolled run(const ir::Hook& hook);
  /// The address that a load or a store accesses in the first lane.
  Reg address(ir::ExprId access);
  /// The address that a load reads in each lane, or `otherwise` where its predicate is false.
  Reg addresses(ir::ExprId load, const Reg& otherwise);

 private:
  /// An instruction may be needed in both shapes. The scalar is the vector's first lane.
  enum class Shape : std::uint8_t { scalar, vector };
  template <typename T>
  struct ByShape {
    T scalar{};
    T vector{};
    T& operator[](Shape shape) { return shape == Shape::scalar ? scalar : vector; }
  };
  struct Demand {
    ir::ExprId id;
    Shape shape;
  };

  /// The shape that holds all of a value: a scalar if it is uniform, and otherwise a vector.
  Shape shape_of(ir::ExprId id) const;
  /// The shape in which `id`, when it is emitted in `shape`, needs one of its arguments.
  Shape shape_of_argument(ir::ExprId id, Shape shape, int argument) const;
  Reg get(ir::ExprId id, Shape shape, int copy);
  /// Emits `roots` and what they need, other than what is already emitted or bound.
  void compute(const std::vector<Demand>& roots);
  /// Guards with predicates are expensive. So they are put behind a branch, which is taken only
  /// when one cheap test finds that some guarded value isn't finite.
  void run_guards_if_nonfinite(const std::vector<Demand>& guards);
  Unrolled emit(ir::ExprId id, Shape shape);
  Unrolled emit_scalar_op(ir::ExprId id, Shape shape, int copies);
  Reg emit_one(ir::ExprId id, Shape shape, int copy);
  Reg coordinate(int axis, int copy) const;
  /// The first lane's address, from the access's strides alone.
  Reg affine_address(ir::ExprId id, int copy);
  /// The same, plus the instruction's computed offset.
  Reg first_address(ir::ExprId id, int copy);
  /// A vector of addresses, for a gather or a scatter.
  Reg lane_addresses(ir::ExprId id, int copy);
  /// The lanes that are active and where the instruction's predicate holds; nothing if that is all.
  std::optional<Reg> access_mask(ir::ExprId id, int copy);
  /// The elements that a load reads, as they lie in memory.
  Reg load_stored(ir::ExprId id, Shape shape, int copy);
  /// If `id` is a vector that was loaded from `dtype`, which is f16 or bf16: its unconverted bits.
  std::optional<Reg> loaded_bits(ir::ExprId id, DType dtype, int copy) const;
  void emit_guard(ir::ExprId id, Shape shape, int copy);
  Reg emit_load(ir::ExprId id, Shape shape, int copy);
  Reg emit_dequantize(ir::ExprId id, Shape shape, int copy);
  void emit_store(ir::ExprId id, Shape shape, int copy);

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::Expr& expr_;
  const LaneStrides& strides_;
  Regs coordinates_;
  VectorRun run_;
  ByShape<std::vector<Unrolled>> values_;  // Indexed by id. An empty entry is not yet emitted.
  std::map<ir::ExprId, Unrolled> loaded_bits_;
};

}  // namespace andon::codegen::cpu
