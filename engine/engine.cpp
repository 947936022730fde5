// One call, from the caller's tensors to the device and back.
#include <algorithm>

#include "andon/interrupt.hpp"
#include "engine/device_engine.hpp"
#include "engine/reference/interpreter.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/strided.hpp"
#include "support/float_state.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::TensorAccess;
using runtime::Timings;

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

void check_count(std::string_view what, std::size_t given, std::size_t wanted) {
  if (given != wanted) {
    fail(ErrorKind::input, "the call has ", given, ' ', what, ", and the graph has ", wanted);
  }
}

bool spans_meet(const runtime::Reach& a, const runtime::Reach& b) {
  return std::max(a.low, b.low) < std::min(a.high, b.high);
}

/// Gives the caller's tensor the elements of the one that the device used, unless they are the
/// same.
void copy_back(const Tensor& own, const Tensor& used) {
  const bool same = TensorAccess::memory(own) == TensorAccess::memory(used) &&
                    TensorAccess::address(own) == TensorAccess::address(used);
  if (own.defined() && !same) own.copy_from(used);
}

}  // namespace

void DeviceEngine::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Timings* timings,
                       const SizeValues& sizes) {
  const DefaultFloatState float_state;
  check_inputs(inputs);
  check_outputs(outputs);
  const FrameLease lease(frames_);
  CallFrame& frame = *lease;
  const bool in_place = find_writable(frame, inputs, outputs);
  if (has_state()) {
    if (!frame.aliases) frame.aliases.emplace(description_, modules_.weights());
    frame.aliases->check(inputs, outputs);
    // A stopped call's writes are undone by a copy, which must not be refused then.
    for (const ir::Update& update : description_.graph->updates) {
      const runtime::DeviceMemory* memory = TensorAccess::memory(inputs[update.input]);
      if (memory != nullptr) memory->check_takes_copies();
    }
  }
  std::vector<Tensor> copies;
  const std::span<const Tensor> sources = readable(inputs, frame, copies);
  if (in_place) {
    bind(frame, sources, outputs, sizes);
    check_shapes(frame, outputs);
    execute(frame, {inputs, sources, {}, outputs}, timings);
    return;
  }

  // Outputs that are missing, or that kernels can't write directly, go into new tensors. Those are
  // copied to the caller's only once the call has succeeded.
  std::vector<Tensor> results(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (frame.writable[i]) results[i] = outputs[i];
  }
  bind(frame, sources, results, sizes);
  check_shapes(frame, outputs);
  const bool stays = !std::ranges::all_of(inputs, &Tensor::on_host);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].defined()) continue;
    const bool on_device = outputs[i].defined() ? !outputs[i].on_host() : stays;
    results[i] = TensorAccess::allocate(description_.outputs[i].dtype, frame.output_shapes[i],
                                        on_device ? device_ : -1);
  }
  execute(frame, {inputs, sources, outputs, results}, timings);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) outputs[i] = std::move(results[i]);
  }
}

void DeviceEngine::check_inputs(std::span<const Tensor> inputs) const {
  check_count("inputs", inputs.size(), description_.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_tensor("input", description_.inputs[i], inputs[i], device_);
  }
}

/// An output may be undefined.
void DeviceEngine::check_outputs(std::span<const Tensor> outputs) const {
  check_count("outputs", outputs.size(), description_.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    check_tensor("output", description_.outputs[i], outputs[i], device_);
    check_distinct_elements("output", description_.outputs[i], outputs[i]);
  }
}

/// A host tensor must be row-major to be staged to a GPU.
bool DeviceEngine::needs_dense_copy(const Tensor& tensor) const {
  return device_ >= 0 && tensor.on_host() && !tensor.is_contiguous();
}

/// The inputs in a form that the device can use. If any must be copied for that, the result refers
/// to `copies`.
std::span<const Tensor> DeviceEngine::readable(std::span<const Tensor> inputs, CallFrame& frame,
                                               std::vector<Tensor>& copies) const {
  if (device_ < 0) return inputs;
  const auto replace = [&](std::size_t i, const Tensor& copy) {
    if (copies.empty()) copies.assign(inputs.begin(), inputs.end());
    copies[i] = copy;
  };
  for (const ir::Update& update : description_.graph->updates) {
    const Tensor& input = inputs[update.input];
    if (!input.on_host()) continue;
    frame.mirrors.resize(inputs.size());
    const Tensor& mirror =
        frame.mirrors[update.input].resized(input.dtype(), input.shape(), device_);
    mirror.copy_from(input);
    replace(update.input, mirror);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (needs_dense_copy(copies.empty() ? inputs[i] : copies[i]))
      replace(i, inputs[i].contiguous());
  }
  return copies.empty() ? inputs : copies;
}

/// Finds which of the caller's outputs kernels can store straight into, and returns whether that is
/// all of them.
bool DeviceEngine::find_writable(CallFrame& frame, std::span<const Tensor> inputs,
                                 std::span<const Tensor> outputs) const {
  frame.writable.resize(outputs.size());
  frame.extents.clear();
  const auto add = [&](const Tensor& tensor, int output) {
    frame.extents.push_back({reinterpret_cast<std::uintptr_t>(TensorAccess::memory(tensor)),
                             runtime::byte_span(tensor), output});
  };
  bool all_writable = true;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const Tensor& output = outputs[i];
    const bool writable = output.defined() && !needs_dense_copy(output) && !meets_a_weight(output);
    frame.writable[i] = writable;
    all_writable = all_writable && writable;
    if (output.defined()) add(output, i);
  }
  if (frame.extents.empty()) return outputs.empty();
  for (const Tensor& input : inputs) add(input, -1);

  // A training step has hundreds of each. In this order, an extent can meet only those that start
  // before it ends. A few are quicker to compare in pairs.
  constexpr std::size_t kMostUnsorted = 6;
  const bool sorts = frame.extents.size() > kMostUnsorted;
  if (sorts) {
    std::ranges::sort(frame.extents, {}, [](const CallFrame::Extent& extent) {
      return std::pair(extent.allocation, extent.bytes.low);
    });
  }
  for (auto a = frame.extents.begin(); a != frame.extents.end(); ++a) {
    for (auto b = a + 1; b != frame.extents.end(); ++b) {
      if (b->allocation != a->allocation || b->bytes.low >= a->bytes.high) {
        if (sorts) break;
        continue;
      }
      const int later = std::max(a->output, b->output);
      if (later >= 0 && spans_meet(a->bytes, b->bytes)) {
        frame.writable[later] = all_writable = false;
      }
    }
  }
  return all_writable;
}

bool DeviceEngine::meets_a_weight(const Tensor& output) const {
  if (weight_spans_.empty()) return false;
  const runtime::Reach bytes = runtime::byte_span(output);
  for (std::size_t w = 0; w < weight_spans_.size(); ++w) {
    if (spans_meet(bytes, weight_spans_[w]) &&
        TensorAccess::memory(modules_.weights()[w]) == TensorAccess::memory(output)) {
      return true;
    }
  }
  return false;
}

void DeviceEngine::check_shapes(const CallFrame& frame, std::span<const Tensor> outputs) const {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined() && outputs[i].shape() != frame.output_shapes[i]) {
      fail(ErrorKind::input, "output '", description_.outputs[i].name, "' has the shape ",
           outputs[i].shape(), ", and these inputs give ", frame.output_shapes[i]);
    }
  }
}

void DeviceEngine::execute(CallFrame& frame, const Tensors& tensors, Timings* timings) {
  if (has_state()) {
    execute_with_state(frame, tensors, timings);
    return;
  }
  if (!launch(frame, tensors.sources, tensors.results, timings, nullptr)) {
    examine(frame, tensors.sources, tensors.results);
  }
  for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
    copy_back(tensors.outputs[i], tensors.results[i]);
  }
}

void DeviceEngine::execute_with_state(CallFrame& frame, const Tensors& tensors, Timings* timings) {
  frame.outputs.resize(modules_.prepared().outputs.size());
  const CallState state{modules_.prepared(), frame.kernels.sizes, tensors.sources, frame.outputs};
  runtime::InPlaceWrites writes;
  if (has_kernels()) writes = frame.kernels.plan->writes();
  try {
    std::ranges::copy(tensors.results, frame.outputs.begin());
    if (!launch(frame, state.inputs, state.outputs, timings, &writes)) {
      // The diagnosis runs the kernels again, so it needs the inputs as the caller gave them.
      const bool has_written = writes.begun;
      if (has_written) undo_writes(state);
      writes.begun = false;
      examine(frame, state.inputs, state.outputs);
      writes.begun = has_written;
      if (has_written) redo_writes(state);
    }
    for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
      copy_back(tensors.outputs[i], tensors.results[i]);
    }
    // These writes can't be undone, so they come last.
    if (commits_) commit(frame, state.inputs, timings);
    if (!has_kernels()) make_writes(state);
  } catch (...) {
    frame.release(tensors.inputs.size(), tensors.results.size());
    if (writes.begun) undo_writes(state);
    throw;
  }
  frame.release(tensors.inputs.size(), tensors.results.size());
  for (const ir::Update& update : description_.graph->updates) {
    copy_back(tensors.inputs[update.input], tensors.sources[update.input]);
  }
}

/// Computes the outputs. Returns whether the call has passed, with nothing left to examine.
bool DeviceEngine::launch(CallFrame& frame, std::span<const Tensor> inputs,
                          std::span<const Tensor> outputs, Timings* timings,
                          runtime::InPlaceWrites* writes) {
  const Selection& kernels = frame.kernels;
  if (!kernels.module) {
    interpret(modules_.prepared(), kernels.sizes, inputs, modules_.weights(), outputs);
    return false;
  }
  frame.status.assign(static_cast<std::size_t>(kernels.plan->plan()->status_words), 0);
  try {
    kernels.module->loaded->run(
        {inputs, outputs, frame.status, nullptr, timings, kernels.demand.work, writes});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) modules_.forget_modules();
    throw;
  }
  return !frame.tripped() && description_.options.guard != GuardMode::strict;
}

void DeviceEngine::examine(const CallFrame& frame, std::span<const Tensor> inputs,
                           std::span<const Tensor> outputs, std::string_view obstacle) {
  const Selection& kernels = frame.kernels;
  std::vector<ir::NodeId> guards;
  if (kernels.module) guards = tripped_guards(*kernels.plan->plan(), frame.status);
  FinishedCall finished{*description_.graph,
                        modules_.prepared(),
                        kernels.sizes,
                        inputs,
                        modules_.weights(),
                        outputs,
                        guards,
                        {}};
  if (kernels.module) {
    finished.trace = [&](std::span<const ir::NodeId> also) { return trace(kernels, inputs, also); };
  }
  if (obstacle.empty()) {
    monitor_.examine(finished);
  } else {
    monitor_.report_without_origin(finished, obstacle);
  }
}

/// Makes the writes that waited for the call to pass.
void DeviceEngine::commit(CallFrame& frame, std::span<const Tensor> inputs,
                          Timings* timings) const {
  for (const ir::Update& update : description_.graph->updates) {
    frame.commit_inputs[update.input] = inputs[update.input];
  }
  // A scatter among the writes may test its indices, which the call has already passed.
  frame.status.assign(static_cast<std::size_t>(frame.commit.plan->plan()->status_words), 0);
  const InterruptScope uninterrupted(nullptr);
  Timings own;
  frame.commit.module->loaded->run({.inputs = frame.commit_inputs,
                                    .status = frame.status,
                                    .timings = timings != nullptr ? &own : nullptr,
                                    .work = frame.commit.demand.work});
  if (timings != nullptr) timings->device_seconds += own.device_seconds;
}

/// Runs the call again for a diagnosis, and returns every buffer on the host. The nodes in `also`
/// are stored too.
Trace DeviceEngine::trace(const Selection& selection, std::span<const Tensor> inputs,
                          std::span<const ir::NodeId> also) {
  const ModuleCache::TraceModule again = modules_.for_trace(selection, also);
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

}  // namespace andon::engine
