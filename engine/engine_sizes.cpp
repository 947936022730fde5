// How the engine follows a call's sizes and layouts, and how it gets ready for them ahead of a
// call.
#include <algorithm>

#include "codegen/passes/updates.hpp"
#include "engine/device_engine.hpp"
#include "engine/prepare.hpp"
#include "support/checked.hpp"
#include "support/float_state.hpp"

namespace andon::engine {
namespace {

/// Appends all of a tensor that a module depends on. Each port's rank is fixed, so the signature
/// needs no separators.
void add_to_signature(const Tensor& tensor, bool with_shape, Dims& signature) {
  const bool strided = tensor.defined() && !tensor.is_contiguous();
  signature.push_back((strided ? 1 : 0) + (is_aligned(tensor) ? 0 : 2));
  if (with_shape || strided) {
    for (const std::int64_t size : tensor.shape()) signature.push_back(size);
  }
  if (strided) signature.insert(signature.end(), tensor.strides().begin(), tensor.strides().end());
}

/// Brings `dims` up to these sizes, and returns whether that changed it.
bool update_shape(const Shape& shape, const SizeValues& sizes, Dims& dims) {
  bool changed = dims.size() != shape.size();
  dims.resize(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = shape[axis].evaluate(sizes);
    changed = std::exchange(dims[axis], size) != size || changed;
  }
  return changed;
}

/// A host tensor for code that reads no element, so that any address serves.
Tensor stand_in(DType dtype, Dims shape) {
  static constexpr std::int64_t kAnywhere = 0;
  return Tensor::wrap(&kAnywhere, dtype, std::move(shape));
}

/// The shape with the most elements that each of some nodes has had.
class LargestShapes {
 public:
  LargestShapes(const ir::Graph& graph, std::vector<ir::NodeId> nodes)
      : graph_(graph), nodes_(std::move(nodes)), shapes_(nodes_.size()) {}

  void add(const SizeValues& sizes) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      update_shape(graph_[nodes_[i]].shape, sizes, next_);
      if (empty_ || checked_product(next_) > checked_product(shapes_[i])) shapes_[i] = next_;
    }
    empty_ = false;
  }
  bool empty() const { return empty_; }
  const Dims& operator[](std::size_t i) const { return shapes_[i]; }

  /// Tensors as LoadedModule::prepare takes them. Those that are small, such as tokens, are
  /// expected on the host, and the others on the device.
  std::vector<Tensor> expected_tensors() const {
    constexpr std::int64_t kMostHostElements = 2048;
    std::vector<Tensor> tensors(nodes_.size());
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (checked_product(shapes_[i]) > kMostHostElements) continue;
      tensors[i] = stand_in(graph_[nodes_[i]].dtype, shapes_[i]);
    }
    return tensors;
  }

 private:
  const ir::Graph& graph_;
  std::vector<ir::NodeId> nodes_;
  std::vector<Dims> shapes_;
  Dims next_;
  bool empty_ = true;
};

}  // namespace

DeviceEngine::DeviceEngine(Description description, int device, std::vector<Tensor> weights)
    : description_(std::move(description)),
      device_(device),
      monitor_(description_.options),
      modules_(description_, codegen::prepare_graph(*description_.graph, description_.options),
               device, std::move(weights)),
      binder_(*description_.graph, modules_.weights(), description_.options.sizes) {
  for (const Tensor& weight : modules_.weights())
    weight_spans_.push_back(runtime::byte_span(weight));
  const ir::Graph& prepared = modules_.prepared();
  const auto shape_of = [&](std::size_t output) -> const Shape& {
    return prepared[prepared.outputs[output].node].shape;
  };
  for (std::size_t i = description_.outputs.size(); i < prepared.outputs.size(); ++i) {
    auto alike = std::ranges::find_if(
        hidden_by_shape_, [&](const auto& known) { return shape_of(known[0]) == shape_of(i); });
    if (alike == hidden_by_shape_.end()) alike = hidden_by_shape_.emplace(alike);
    alike->push_back(i);
  }
  if (!has_state() || !has_kernels()) return;
  ir::Graph writes = codegen::commit_graph(prepared);
  if (!writes.writes.empty())
    commits_.emplace(description_, std::move(writes), device, std::vector<Tensor>());
}

void DeviceEngine::bind(CallFrame& frame, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs, const SizeValues& given) {
  Dims& signature = frame.next_signature;
  signature.assign(1, std::ssize(given));
  for (const Tensor& input : inputs) add_to_signature(input, true, signature);
  for (const Tensor& output : outputs) add_to_signature(output, false, signature);
  for (const auto& [name, value] : given) {
    signature.push_back(binder_.number_of(name, value));
    signature.push_back(value);
  }
  if (signature == frame.signature && modules_.is_current(frame.kernels)) return;
  frame.signature.clear();
  rebind(frame, inputs, outputs, given);
  frame.signature = signature;
}

void DeviceEngine::rebind(CallFrame& frame, std::span<const Tensor> inputs,
                          std::span<const Tensor> outputs, const SizeValues& given) {
  const ir::Graph& prepared = modules_.prepared();
  Selection& kernels = frame.kernels;
  binder_.bind(inputs, given, kernels.sizes);
  kernels.layouts.resize(inputs.size() + prepared.outputs.size());
  for (int port = 0; const auto tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      if (has_kernels()) update_layout(tensor, port, kernels.layouts[port], kernels.sizes);
      ++port;
    }
  }
  modules_.select(kernels);

  frame.output_shapes.resize(prepared.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    update_shape(description_.outputs[i].shape, kernels.sizes, frame.output_shapes[i]);
  }
  if (!has_state()) return;
  const bool were_sized = std::exchange(frame.hidden_are_sized, false);
  for (const std::vector<std::size_t>& alike : hidden_by_shape_) {
    Dims& shape = frame.output_shapes[alike[0]];
    const ir::Node& node = prepared[prepared.outputs[alike[0]].node];
    if (!update_shape(node.shape, kernels.sizes, shape) && were_sized) continue;
    for (const std::size_t output : alike) resize_hidden(frame, output, shape);
  }
  frame.hidden_are_sized = true;
  if (!commits_) return;
  // The commit's inputs are the call's, in the same layouts, and then the hidden outputs.
  frame.commit.sizes = kernels.sizes;
  frame.commit.layouts.resize(commits_->prepared().inputs.size());
  for (const ir::Update& update : description_.graph->updates) {
    frame.commit.layouts[update.input] = kernels.layouts[update.input];
  }
  commits_->select(frame.commit);
}

void DeviceEngine::resize_hidden(CallFrame& frame, std::size_t output, const Dims& shape) const {
  const ir::Graph& prepared = modules_.prepared();
  frame.outputs.resize(prepared.outputs.size());
  frame.hidden.resize(prepared.outputs.size());
  frame.commit_inputs.resize(commits_ ? commits_->prepared().inputs.size() : 0);
  const Tensor none;
  frame.outputs[output] = none;  // So that memory which is too small is freed first.
  const DType dtype = prepared[prepared.outputs[output].node].dtype;
  const Tensor& tensor = frame.hidden[output].resized(dtype, shape, device_);
  if (commits_) {
    frame.commit_inputs[prepared.inputs.size() + output - description_.outputs.size()] = tensor;
  }
  frame.outputs[output] = tensor;
}

codegen::Compiled DeviceEngine::compiled_for(std::span<const Tensor> inputs,
                                             const SizeValues& sizes) {
  const DefaultFloatState float_state;
  const FrameLease frame(frames_);
  check_inputs(inputs);
  std::vector<Tensor> copies;
  bind(*frame, readable(inputs, *frame, copies), std::vector<Tensor>(description_.outputs.size()),
       sizes);
  return modules_.exact_module((*frame).kernels);
}

void DeviceEngine::warm_up() {
  const std::optional<SizeValues> sizes = binder_.presets();
  if (!sizes) return;
  std::vector<Tensor> inputs;
  for (const Port& port : description_.inputs) {
    inputs.push_back(stand_in(port.dtype, ir::concrete(port.shape, *sizes)));
  }
  const FrameLease frame(frames_);
  bind(*frame, inputs, std::vector<Tensor>(description_.outputs.size()), {});
}

void DeviceEngine::prepare(const SizeRanges& ranges) {
  const DefaultFloatState float_state;
  const SizeRanges complete = binder_.complete(ranges);
  if (!has_kernels()) return;

  const ir::Graph& prepared = modules_.prepared();
  std::vector<ir::NodeId> results;
  results.reserve(prepared.outputs.size());
  for (const ir::Output& output : prepared.outputs) results.push_back(output.node);
  if (modules_.tunes()) {
    // The whole of the ranges is seen first, so that its smallest sizes don't take all the time.
    Selection selection;
    selection.layouts.resize(prepared.inputs.size() + prepared.outputs.size());
    TuningQueue queue;
    visit_ranges(complete, [&](const SizeValues& sizes) -> std::optional<std::size_t> {
      if (!binder_.accepts(sizes)) return std::nullopt;
      selection.sizes = sizes;
      return modules_.find_untuned(selection, queue);
    });
    modules_.tune(queue, description_.options.tune_seconds);
  }
  LargestShapes input_shapes(prepared, prepared.inputs);
  LargestShapes output_shapes(prepared, std::move(results));
  ModuleSurvey kernels(modules_);
  std::optional<ModuleSurvey> commits;
  if (commits_) commits.emplace(*commits_);
  visit_ranges(complete, [&](const SizeValues& sizes) -> std::optional<std::size_t> {
    if (!binder_.accepts(sizes)) return std::nullopt;
    const std::size_t module = kernels.add(sizes);
    input_shapes.add(sizes);
    output_shapes.add(sizes);
    return module + (commits ? (kMostModules + 1) * commits->add(sizes) : 0);
  });
  if (output_shapes.empty()) return;

  std::vector<Tensor> inputs = input_shapes.expected_tensors();
  for (const ir::Update& update : description_.graph->updates) inputs[update.input] = {};
  std::vector<Tensor> outputs = output_shapes.expected_tensors();
  outputs.resize(description_.outputs.size());
  outputs.resize(prepared.outputs.size());
  kernels.load(inputs, outputs);
  if (commits) commits->load(std::vector<Tensor>(commits_->prepared().inputs.size()), {});

  const FrameLease lease(frames_);
  CallFrame& frame = *lease;
  frame.signature.clear();
  frame.hidden_are_sized = false;
  for (std::size_t i = description_.outputs.size(); i < prepared.outputs.size(); ++i) {
    resize_hidden(frame, i, output_shapes[i]);
  }
}

}  // namespace andon::engine
