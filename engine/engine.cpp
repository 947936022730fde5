// One call, from the caller's tensors to the device and back.
#include "engine/engine.hpp"

#include <algorithm>

#include "engine/bind.hpp"
#include "engine/guards/monitor.hpp"
#include "engine/module_cache.hpp"
#include "engine/reference/interpreter.hpp"
#include "engine/targets/choose_device.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/strided.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::TensorAccess;
using runtime::Timings;

bool tripped(std::span<const std::uint32_t> status) {
  return std::ranges::any_of(status, [](std::uint32_t word) { return word != 0; });
}

std::vector<ir::NodeId> tripped_guards(const ir::Plan& plan,
                                       std::span<const std::uint32_t> status) {
  std::vector<ir::NodeId> guards;
  for (const ir::Step& step : plan.steps) {
    for (std::size_t i = 0; i < step.guards.size(); ++i) {
      if (status[step.first_status + i] != 0) guards.push_back(step.guards[i]);
    }
  }
  std::ranges::sort(guards);
  guards.erase(std::unique(guards.begin(), guards.end()), guards.end());
  return guards;
}

class DeviceEngine final : public Engine {
 public:
  DeviceEngine(Description description, int device, std::vector<Tensor> weights)
      : description_(std::move(description)),
        device_(device),
        monitor_(description_.options),
        modules_(description_, device, std::move(weights)) {}

  const Description& description() const override { return description_; }
  std::vector<GuardReport> reports() const override { return monitor_.reports(); }

  codegen::Compiled compiled_for(std::span<const Tensor> inputs, const SizeValues&) override {
    const DefaultFloatState float_state;
    std::vector<Tensor> dense;
    const std::vector<Tensor> outputs(description_.outputs.size());
    return modules_.find(readable(inputs, dense), outputs)->compiled;
  }

  /// Compiles now, if the graph has no named size that only a call's inputs can give.
  void warm_up() {
    const ir::Graph& graph = *description_.graph;
    const SizeValues sizes = bind_sizes(graph, {}, modules_.weights(), description_.options.sizes);
    if (!unbound_name(graph, sizes).empty()) return;
    // Planning reads no element, so any address serves.
    static constexpr std::int64_t kAnywhere = 0;
    std::vector<Tensor> inputs;
    for (const Port& port : description_.inputs) {
      inputs.push_back(Tensor::wrap(&kAnywhere, port.dtype, ir::concrete(port.shape, sizes)));
    }
    compiled_for(inputs, {});
  }

  void prepare(const SizeRanges&) override {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Timings* timings,
           const SizeValues&) override {
    const DefaultFloatState float_state;
    std::vector<Tensor> dense;
    const std::span<const Tensor> sources = readable(inputs, dense);
    check_count("outputs", outputs.size(), description_.outputs.size());
    bool in_place = true;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].defined()) check_output(i, outputs[i]);
      in_place = in_place && can_write(outputs, i, inputs);
    }
    if (in_place) {
      const auto call = modules_.find(sources, outputs);
      check_shapes(*call, outputs);
      execute(*call, sources, outputs, timings);
      return;
    }

    // Outputs that are missing, or that kernels can't write directly, go into new tensors. Those
    // are copied to the caller's only once the call has succeeded.
    std::vector<Tensor> results(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (can_write(outputs, i, inputs)) results[i] = outputs[i];
    }
    const auto call = modules_.find(sources, results);
    check_shapes(*call, outputs);
    const bool stays = !std::ranges::all_of(inputs, &Tensor::on_host);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (results[i].defined()) continue;
      const bool on_device = outputs[i].defined() ? !outputs[i].on_host() : stays;
      results[i] = TensorAccess::allocate(description_.outputs[i].dtype, call->output_shapes[i],
                                          on_device ? device_ : -1);
    }
    execute(*call, sources, results, timings);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].defined() && !can_write(outputs, i, inputs)) outputs[i].copy_from(results[i]);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].defined()) outputs[i] = std::move(results[i]);
    }
  }

 private:
  static void check_count(std::string_view what, std::size_t given, std::size_t wanted) {
    if (given != wanted) {
      fail(ErrorKind::input, "the call has ", given, ' ', what, ", and the graph has ", wanted);
    }
  }

  /// A host tensor must be row-major to be staged to a GPU.
  bool needs_dense_copy(const Tensor& tensor) const {
    return device_ >= 0 && tensor.on_host() && !tensor.is_contiguous();
  }

  /// Checks the inputs, and returns them in a form that the device can read. If any needs a
  /// row-major copy, the result refers to `dense`, which holds those copies.
  std::span<const Tensor> readable(std::span<const Tensor> inputs,
                                   std::vector<Tensor>& dense) const {
    check_count("inputs", inputs.size(), description_.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check_tensor("input", description_.inputs[i], inputs[i], device_);
      if (!needs_dense_copy(inputs[i])) continue;
      if (dense.empty()) dense.assign(inputs.begin(), inputs.end());
      dense[i] = inputs[i].contiguous();
    }
    return dense.empty() ? inputs : dense;
  }

  void check_output(std::size_t i, const Tensor& output) const {
    const Port& port = description_.outputs[i];
    check_tensor("output", port, output, device_);
    if (!runtime::has_distinct_elements(output)) {
      fail(ErrorKind::input, "output '", port.name, "' has the strides ", output.strides(),
           ", which put several elements of ", output.shape(), " in one place");
    }
  }

  void check_shapes(const Specialisation& call, std::span<const Tensor> outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].defined() && outputs[i].shape() != call.output_shapes[i]) {
        fail(ErrorKind::input, "output '", description_.outputs[i].name, "' has the shape ",
             outputs[i].shape(), ", and these inputs give ", call.output_shapes[i]);
      }
    }
  }

  /// Whether kernels can store straight into the caller's output `i`.
  bool can_write(std::span<const Tensor> outputs, std::size_t i,
                 std::span<const Tensor> inputs) const {
    const Tensor& output = outputs[i];
    const auto overlaps = [&](const Tensor& other) {
      return other.defined() && runtime::overlap(output, other);
    };
    return output.defined() && !needs_dense_copy(output) &&
           std::ranges::none_of(inputs, overlaps) &&
           std::ranges::none_of(modules_.weights(), overlaps) &&
           std::ranges::none_of(outputs.first(i), overlaps);
  }

  void execute(const Specialisation& call, std::span<const Tensor> inputs,
               std::span<const Tensor> outputs, Timings* timings) {
    std::vector<ir::NodeId> guards;
    if (call.loaded) {
      // The buffer is taken for the run, since an interrupt's check may make a call of its own.
      thread_local std::vector<std::uint32_t> reused;
      std::vector<std::uint32_t>& spare = reused;
      std::vector<std::uint32_t> status = std::move(spare);
      status.assign(static_cast<std::size_t>(call.compiled.sized->plan->status_words), 0);
      call.loaded->run({inputs, outputs, status, nullptr, timings});
      const bool healthy = !tripped(status);
      if (!healthy) guards = tripped_guards(*call.compiled.sized->plan, status);
      spare = std::move(status);
      if (healthy && description_.options.guard != GuardMode::strict) return;
    } else {
      interpret(modules_.prepared(), call.sizes, inputs, modules_.weights(), outputs);
    }
    FinishedCall finished{*description_.graph,
                          modules_.prepared(),
                          call.sizes,
                          inputs,
                          modules_.weights(),
                          outputs,
                          guards,
                          {}};
    if (call.loaded) {
      finished.trace = [&](std::span<const ir::NodeId> also) { return trace(call, inputs, also); };
    }
    monitor_.examine(finished);
  }

  /// Runs the call again for a diagnosis, and returns every buffer on the host. The nodes in `also`
  /// are stored too.
  Trace trace(const Specialisation& call, std::span<const Tensor> inputs,
              std::span<const ir::NodeId> also) {
    const Specialisation again = modules_.for_trace(call, also);
    const codegen::SizedPlan& sized = *again.compiled.sized;
    const ir::Plan& plan = *sized.plan;
    const auto arena = std::make_shared<Tensor>(Tensor::empty(boolean, {sized.scratch_bytes}));
    auto* const scratch = static_cast<std::byte*>(arena->data());

    Trace trace{.sized = again.compiled.sized};
    std::vector<Tensor> outputs;
    for (std::size_t id = 0; id < plan.buffers.size(); ++id) {
      const ir::Buffer& buffer = plan.buffers[id];
      const ir::Node& node = plan.graph[buffer.node];
      const codegen::SizedBuffer& place = sized.buffers[id];
      Tensor& tensor = trace.buffers.emplace_back();
      switch (buffer.kind) {
        case ir::BufferKind::input: tensor = inputs[buffer.port].to("cpu"); break;
        case ir::BufferKind::weight: tensor = modules_.weights()[buffer.port].to("cpu"); break;
        case ir::BufferKind::constant:
          tensor = Tensor::wrap(node.data->data(), node.dtype, place.shape, {}, node.data);
          break;
        case ir::BufferKind::output:
          tensor = outputs.emplace_back(Tensor::empty(node.dtype, place.shape));
          break;
        case ir::BufferKind::scratch:
          tensor =
              Tensor::wrap(scratch + place.offset, node.dtype, place.shape, place.strides, arena);
          break;
      }
    }
    trace.status.resize(static_cast<std::size_t>(plan.status_words));
    again.loaded->run({inputs, outputs, trace.status, scratch});
    return trace;
  }

  Description description_;
  int device_;
  Monitor monitor_;
  ModuleCache modules_;
};

std::vector<Tensor> bound_weights(const Graph& graph, const TensorMap& given, int device) {
  const TensorMap& own = ir::GraphAccess::graph(graph)->weight_values;
  std::vector<Tensor> weights;
  for (const Port& port : graph.weights()) {
    const TensorMap& source = given.contains(port.name) ? given : own;
    const auto found = source.find(port.name);
    if (found == source.end()) {
      std::vector<std::string_view> names;
      for (const auto& entry : given) names.push_back(entry.first);
      fail(ErrorKind::input, "weight '", port.name, "', ", port.dtype, port.shape, ", has no value",
           suggestion(port.name, names));
    }
    const Tensor& value = found->second;
    check_tensor("weight", port, value, device);
    if (is_aligned(value)) {
      weights.push_back(value.contiguous());
    } else {
      weights.push_back(TensorAccess::allocate(value.dtype(), value.shape(), device));
      weights.back().copy_from(value);
    }
  }
  return weights;
}

Executable make_executable(const Graph& graph, const ChosenDevice& device, const Options& options,
                           const TensorMap& weights) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail(ErrorKind::input, "threads must be from 0 to ", kMaxThreads, ", and is ", options.threads);
  }
  auto snapshot = std::make_shared<ir::Graph>(*ir::GraphAccess::graph(graph));
  if (snapshot->outputs.empty()) fail(ErrorKind::input, "the graph has no output");
  check_given_sizes(*snapshot, options.sizes);
  auto engine = std::make_shared<DeviceEngine>(
      Engine::Description{std::move(snapshot), options, device.id.name(), device.target,
                          graph.inputs(), graph.outputs(), graph.updates()},
      device.id.index, bound_weights(graph, weights, device.id.index));
  engine->warm_up();
  return ExecutableAccess::wrap(std::move(engine));
}

}  // namespace
}  // namespace andon::engine

namespace andon {

Executable compile(const Graph& graph, const Options& options, const TensorMap& weights) {
  const DefaultFloatState float_state;
  return engine::make_executable(graph, engine::choose_device(options.device, options.target),
                                 options, weights);
}

Executable compile(const Graph& graph, const Target& target, const Options& options,
                   const TensorMap& weights) {
  const DefaultFloatState float_state;
  return engine::make_executable(graph, engine::choose_device(options.device, target), options,
                                 weights);
}

}  // namespace andon
