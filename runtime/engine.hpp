// What stands behind an Executable.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "andon/executable.hpp"
#include "runtime/backend.hpp"

namespace andon::runtime {

class Engine {
 public:
  virtual ~Engine() = default;
  /// As Executable::run. With `timings`, the device measures it.
  virtual void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Timings* timings) = 0;
  /// The plan that a call with these inputs runs, with its kernels built. On the reference
  /// device it has only its sizes.
  virtual std::shared_ptr<const planner::SizedPlan> plan_for(std::span<const Tensor> inputs) = 0;
  virtual std::vector<GuardReport> reports() const = 0;

  struct Description {
    std::shared_ptr<const ir::Graph> graph;  ///< As the user built it.
    Options options;
    std::string device;
    Target target;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };
  virtual const Description& description() const = 0;
};

struct ExecutableAccess {
  static Engine& engine(const Executable& executable) { return *executable.engine_; }
  static Executable wrap(std::shared_ptr<Engine> engine);
};

/// Named inputs in the order of `ports`. One that is missing or unknown is an input error.
std::vector<Tensor> in_port_order(const std::vector<Port>& ports, const TensorMap& inputs);

/// Writes a dump of this plan under ANDON_DUMP_DIR, if that is set. A failure is only a warning.
void dump_if_asked(const Engine::Description& description, const planner::SizedPlan& sized);

}  // namespace andon::runtime
