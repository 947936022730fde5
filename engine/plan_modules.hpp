// The loaded modules of one plan. Each serves all the sizes at which the plan's kernels keep their
// code and its buffers fit their places: a call only hands it new arguments.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "codegen/pipeline.hpp"
#include "runtime/backend.hpp"
#include "support/fork_gate.hpp"

namespace andon::engine {

/// The work of a class of steps at one value of its parameters.
struct ScheduledClass {
  Dims parameters;
  /// ClassWork::key. Many lengths have the same, and share one copy.
  std::shared_ptr<const std::string> key;
  std::size_t key_hash = 0;
  std::int64_t workspace_bytes = 0;
  ir::Work work;
};

/// What a plan asks of a module at given sizes. It is updated in place, from call to call.
struct Demand {
  std::vector<std::shared_ptr<const ScheduledClass>> classes;
  std::vector<const ir::Work*> work;  ///< Of `classes`, as a runtime::Call takes it.
  codegen::Room room;
  std::size_t key_hash = 0;  ///< Of all the classes' keys.

  /// Whether both need the same code, so that one module with enough room serves both.
  bool has_keys_of(const Demand& other) const;
};

struct ReusableModule {
  Demand capacity;  ///< What it was built for, with all the room that it has.
  std::unique_ptr<runtime::LoadedModule> loaded;

  bool serves(const Demand& demand) const {
    return capacity.has_keys_of(demand) && capacity.room.holds(demand.room);
  }
};

/// Thread-safe.
class PlanModules {
 public:
  /// `target` must outlive this. `sizing` has the first sizes that the plan was chosen for.
  PlanModules(std::shared_ptr<const ir::Plan> plan, std::vector<codegen::Layout> layouts,
              codegen::Sizing sizing, const Target& target);

  const std::shared_ptr<const ir::Plan>& plan() const { return plan_; }
  const std::vector<codegen::Layout>& layouts() const { return layouts_; }
  const codegen::Sizing& sizing() const { return sizing_; }
  const codegen::SizeClasses& classes() const { return classes_; }
  /// For a run that has not begun.
  const runtime::InPlaceWrites& writes() const { return writes_; }

  /// Brings `demand`, which is empty or was last given to this plan, up to these sizes. It asks a
  /// scheduler only about parameters that it doesn't remember. With `ahead`, it remembers more.
  void evaluate(const SizeValues& sizes, Demand& demand, bool ahead = false);

  /// Whether `evaluate` would ask no scheduler at these sizes.
  bool remembers(const SizeValues& sizes);
  /// Whether the tuner has dealt with the steps that no named size affects.
  std::atomic<bool> has_tuned_fixed_steps{false};

  /// The module with the demand's keys, whether or not it has the room; or null.
  std::shared_ptr<const ReusableModule> find(const Demand& demand);
  /// Takes the place of any module with the same keys.
  void add(std::shared_ptr<const ReusableModule> module);

 private:
  /// The parameters of the class numbered `number`. They last until the thread's next call.
  const Dims& parameters_at(std::size_t number, const SizeValues& sizes) const;
  std::shared_ptr<const ScheduledClass> schedule(std::size_t number, const Dims& parameters,
                                                 const ScheduledClass* last, bool ahead);

  std::shared_ptr<const ir::Plan> plan_;
  std::vector<codegen::Layout> layouts_;
  codegen::Sizing sizing_;
  const Target& target_;
  codegen::SizeClasses classes_;
  runtime::InPlaceWrites writes_;

  struct ByParameters {
    using is_transparent = void;
    using Parameters = std::span<const std::int64_t>;
    static Parameters of(const Dims& parameters) { return parameters; }
    static Parameters of(const std::shared_ptr<const ScheduledClass>& c) { return c->parameters; }
    bool operator()(const auto& a, const auto& b) const {
      return std::ranges::lexicographical_compare(of(a), of(b));
    }
  };
  ForkSafeMutex mutex_;
  std::vector<std::set<std::shared_ptr<const ScheduledClass>, ByParameters>> scheduled_;
  struct Slot {
    std::shared_ptr<const ReusableModule> module;
    std::uint64_t last_use = 0;
  };
  std::vector<Slot> modules_;
  std::uint64_t uses_ = 0;
};

/// The most values of its parameters at which `prepare` remembers a class's work.
inline constexpr std::size_t kMostPreparedLengths = 16384;
/// The most modules that a plan keeps. Past that, the least recently used is dropped.
inline constexpr std::size_t kMostModules = 256;

}  // namespace andon::engine
