// Engine: the implementation behind the public Executable. It takes tensors by position.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "andon/executable.hpp"
#include "codegen/pipeline.hpp"
#include "runtime/backend.hpp"

namespace andon::engine {

class Engine {
 public:
  virtual ~Engine() = default;
  /// Does the work of Executable::run. If `timings` is not null, the device's times are stored
  /// there.
  virtual void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   runtime::Timings* timings, const SizeValues& sizes = {}) = 0;
  virtual void prepare(const SizeRanges& ranges) = 0;
  /// The module that a call with these inputs runs, compiled and loaded. On the reference device
  /// there is none, and its sized plan has only its sizes.
  virtual codegen::Compiled compiled_for(std::span<const Tensor> inputs,
                                         const SizeValues& sizes = {}) = 0;
  std::shared_ptr<const codegen::SizedPlan> plan_for(std::span<const Tensor> inputs,
                                                     const SizeValues& sizes = {}) {
    return compiled_for(inputs, sizes).sized;
  }
  virtual std::vector<GuardReport> reports() const = 0;

  struct Description {
    std::shared_ptr<const ir::Graph> graph;  ///< As the user built it.
    Options options;
    std::string device;
    Target target;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    std::vector<Port> updates;
  };
  virtual const Description& description() const = 0;
};

struct ExecutableAccess {
  static Engine& engine(const Executable& executable) { return *executable.engine_; }
  static std::shared_ptr<Engine> share(const Executable& executable) { return executable.engine_; }
  static Executable wrap(std::shared_ptr<Engine> engine);
};

/// Named inputs in the order of `ports`. One that is missing or unknown is an input error.
std::vector<Tensor> in_port_order(const std::vector<Port>& ports, const TensorMap& inputs);

/// Writes a dump of this plan under ANDON_DUMP_DIR, if that is set. A failure is only a warning.
void dump_if_asked(const Engine::Description& description, const codegen::Compiled& compiled);

}  // namespace andon::engine
