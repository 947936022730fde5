// The emitter of Expr: a kernel's values at one place of its index space.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codegen/cpu/arithmetic.hpp"
#include "codegen/cpu/routine.hpp"

namespace andon::codegen::cpu {

/// `coordinates`, with `position` along `axis`.
Regs moved(Regs coordinates, int axis, const Reg& position);

/// What is the same in every lane is computed as a scalar, and so is an index that rises evenly,
/// for its first lane. LLVM then moves out of each loop whatever doesn't change within it.
class Site {
 public:
  Site(Routine& routine, Regs coordinates, const Run& run = {});

  /// Gives a value, so that it is not computed: a scalar for all, or one for each copy of the run.
  void supply(ir::ExprId id, Bundle value);
  void supply_result(int slot, const Bundle& value);

  /// One for each copy of the run: a vector, or a scalar where the run has no axis.
  Bundle value(ir::ExprId id) { return run({id}); }
  /// Runs a hook's effects, and gives its value if it has one.
  Bundle run(const ir::Hook& hook);
  /// Of the element that a load or a store touches in the first lane.
  Reg address(ir::ExprId access);

 private:
  enum Shape : std::uint8_t { kScalar, kVector };
  struct Need {
    ir::ExprId id;
    Shape shape;
  };

  Shape natural_shape(ir::ExprId id) const;
  Shape shape_of_argument(ir::ExprId id, Shape shape, int argument) const;
  bool is_known(Need need) const;
  Reg get(ir::ExprId id, Shape shape, int copy);
  void compute(const std::vector<Need>& roots);
  /// Guards with predicates are costly, so they run only where one cheap test finds a value that is
  /// not finite.
  void run_screened(const std::vector<Need>& guards);
  Bundle emit(ir::ExprId id, Shape shape);
  Bundle emit_scalar_op(ir::ExprId id, Shape shape, int copies);
  Reg emit_one(ir::ExprId id, Shape shape, int copy);
  Reg coordinate(int axis, int copy) const;
  Reg affine_address(ir::ExprId id, int copy);
  Reg first_address(ir::ExprId id, int copy);
  Reg lane_addresses(ir::ExprId id, int copy);
  std::optional<Reg> live_lanes(ir::ExprId id, int copy);
  Reg emit_load(ir::ExprId id, Shape shape, int copy);
  void emit_store(ir::ExprId id, Shape shape, int copy);

  Routine& routine_;
  Builder& b_;
  const ir::Expr& expr_;
  const planner::LaneSteps& steps_;
  Regs coordinates_;
  Run run_;
  std::array<std::vector<Bundle>, 2> values_;  // By shape, then by id.
};

}  // namespace andon::codegen::cpu
