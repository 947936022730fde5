#include "engine/tuning/rig.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <random>

#include "codegen/backend.hpp"
#include "engine/code_cache.hpp"
#include "engine/targets/choose_device.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/strided.hpp"
#include "runtime/vulkan/pipelines.hpp"
#include "support/checked.hpp"

namespace andon::engine {
namespace {

/// More weights than this outgrow nearly any cache.
constexpr std::int64_t kEnoughWeightBytes = 128 << 20;
constexpr std::size_t kMostLayers = 64;

std::string place_of(const TuningDevice& device) {
  return runtime::DeviceId{device.target.backend, device.number}.name();
}

Tensor random_elements(DType dtype, std::int64_t count, const ValueRange& range,
                       std::minstd_rand& random) {
  // A large tensor repeats a block, whose prime length falls in step with no row.
  std::vector<float> values(static_cast<std::size_t>(std::min<std::int64_t>(count, 65'521)));
  std::uniform_real_distribution real(range.low, range.high);
  std::uniform_int_distribution<std::int64_t> integer(
      0, std::min(range.integers - 1, ir::traits(dtype).max_integer));
  for (float& value : values) {
    value = is_float(dtype) ? real(random) : static_cast<float>(integer(random));
  }
  const Tensor block = Tensor::from(values, {std::ssize(values)}, dtype);
  Tensor tensor = Tensor::empty(dtype, {count});
  for (std::int64_t at = 0; at < count; at += block.size()) {
    std::memcpy(static_cast<std::byte*>(tensor.data()) + at * size_of(dtype), block.data(),
                static_cast<std::size_t>(std::min(block.size(), count - at) * size_of(dtype)));
  }
  return tensor;
}

/// The length of the shortest axis that the step picks from by index, or 0 if it has none.
std::int64_t indexed_length(const codegen::SizedPlan& sized, const ir::Step& step) {
  const ir::Graph& graph = sized.plan->graph;
  std::int64_t shortest = 0;
  for (const ir::NodeId id : step.nodes) {
    const ir::Node& node = graph[id];
    if (node.kind != ir::NodeKind::gather && node.kind != ir::NodeKind::scatter) continue;
    const std::int64_t length = graph[node.operands[0]].shape[node.axes[0]].evaluate(sized.sizes);
    if (shortest == 0 || length < shortest) shortest = length;
  }
  return shortest;
}

}  // namespace

std::shared_ptr<const void> build_ahead(const TuningDevice& device,
                                        std::span<const codegen::CodeRequest> requests) {
  struct Built {
    std::vector<std::shared_ptr<const ir::Code>> codes;
    std::shared_ptr<runtime::vulkan::Device> gpu;
    std::vector<std::shared_ptr<const runtime::vulkan::KernelPipelines>> pipelines;
  };
  auto built = std::make_shared<Built>(cached_code(device.target)(requests, device.threads));
  if (device.number < 0) return built;
  std::vector<const ir::Code*> codes;
  for (const auto& code : built->codes) codes.push_back(code.get());
  built->gpu = runtime::vulkan::open_device(device.number);
  built->pipelines = built->gpu->pipelines().get(codes, device.threads);
  return built;
}

Rig::Rig(const TuningDevice& device, const codegen::SizedPlan& sized, int step)
    : device_(device),
      sized_(sized),
      step_(sized.plan->steps[step]),
      parameters_(sized.steps[step].parameters),
      module_{.steps = 1, .status_words = step_.kernel->guards},
      layers_(1),
      status_(static_cast<std::size_t>(step_.kernel->guards)) {
  for (std::size_t slot = 0; slot < step_.buffers.size(); ++slot) {
    const bool written = step_.kernel->buffers[slot].written;
    layers_[0].push_back({add_buffer(step_.buffers[slot], written), written});
  }
  for (int i = 0; i < std::ssize(sized.steps) && !weights_.empty(); ++i) {
    if (weight_bytes_ >= kEnoughWeightBytes || layers_.size() == kMostLayers) break;
    const ir::Step& other = sized.plan->steps[i];
    if (i != step && other.kernel == step_.kernel && sized.steps[i].parameters == parameters_) {
      add_layer(other);
    }
  }
}

void Rig::add_layer(const ir::Step& other) {
  const auto is_weight = [&](int planned) {
    return sized_.plan->buffers[planned].kind == ir::BufferKind::weight;
  };
  std::vector<ir::BufferUse> uses = layers_.front();
  for (std::size_t slot = 0; slot < uses.size(); ++slot) {
    if (is_weight(step_.buffers[slot]) && is_weight(other.buffers[slot])) {
      uses[slot].buffer = add_buffer(other.buffers[slot], /*written=*/false);
    }
  }
  layers_.push_back(std::move(uses));
}

int Rig::add_buffer(int planned, bool written) {
  const ir::Buffer& buffer = sized_.plan->buffers[planned];
  const auto known = std::ranges::find(planned_, planned);
  if (known != planned_.end() && buffer.kind == ir::BufferKind::weight) {
    return static_cast<int>(known - planned_.begin());
  }
  const ir::Node& node = sized_.plan->graph[buffer.node];
  ir::ModuleBuffer added{.bytes = sized_.buffers[planned].bytes, .name = node.name};
  if (buffer.kind == ir::BufferKind::weight) {
    added.memory = ir::Memory::weight;
    added.port = module_.weights++;
    weights_.push_back(device_.weights[buffer.port].to(place_of(device_)));
    weight_bytes_ += added.bytes;
  } else if (buffer.kind == ir::BufferKind::constant) {
    added.memory = ir::Memory::constant;
    added.data = node.data;
  } else {
    added.memory = written ? ir::Memory::output : ir::Memory::input;
    added.port = written ? module_.outputs++ : module_.inputs++;
  }
  planned_.push_back(planned);
  module_.buffers.push_back(std::move(added));
  return static_cast<int>(planned_.size()) - 1;
}

void Rig::fill(const ValueRange& range) {
  // Indices that cover their axis give a gather or a scatter its real pattern of accesses.
  ValueRange within = range;
  const std::int64_t indexed = indexed_length(sized_, step_);
  if (indexed > 0 && range.integers > 2) within.integers = indexed;
  if (indexed == 1) within.integers = 1;

  for (auto* tensors : {&inputs_, &outputs_, &output_memory_, &before_}) tensors->clear();
  std::minstd_rand random;  // NOLINT(cert-*): the same values on every run.
  for (std::size_t i = 0; i < planned_.size(); ++i) {
    const ir::Memory memory = module_.buffers[i].memory;
    if (memory != ir::Memory::input && memory != ir::Memory::output) continue;
    const codegen::SizedBuffer& buffer = sized_.buffers[planned_[i]];
    const DType dtype = sized_.plan->graph[sized_.plan->buffers[planned_[i]].node].dtype;
    // Negative strides reach back from the first element, which must stay aligned.
    const runtime::Reach reach = runtime::reach(buffer.shape, buffer.strides);
    const std::int64_t first = round_up(-reach.low, 256);
    const bool is_scratch = sized_.plan->buffers[planned_[i]].kind == ir::BufferKind::scratch;
    const std::int64_t padded = is_scratch ? buffer.bytes / size_of(dtype) : 0;
    const std::int64_t count = first + std::max({reach.high, padded, std::int64_t{1}});
    const Tensor values = random_elements(dtype, count, within, random);
    if (memory == ir::Memory::input) {
      inputs_.push_back(values.to(place_of(device_)).view({1}, {}, first));
      continue;
    }
    before_.push_back(values);
    output_memory_.push_back(runtime::TensorAccess::allocate(dtype, {count}, device_.number));
    output_memory_.back().copy_from(values);
    outputs_.push_back(output_memory_.back().view({1}, {}, first));
  }
}

Rig::Loaded Rig::load(const codegen::Schedule& schedule, int runs) const {
  const Target& target = device_.target;
  ir::Dispatch dispatch{
      .code = cached_code(target)(std::array{codegen::CodeRequest{step_.kernel, schedule}}, 1)[0],
      .status_words = module_.status_words,
      .workspace_bytes = schedule.workspace_bytes};
  codegen::backend_for(target).describe_dispatch(target, *step_.kernel, schedule, parameters_,
                                                 dispatch);
  auto module = std::make_shared<ir::Module>(module_);
  module->arena_bytes = schedule.workspace_bytes;
  while (std::ssize(module->dispatches) < runs) {
    for (const auto& uses : layers_) module->dispatches.emplace_back(dispatch).buffers = uses;
  }
  ir::verify(*module);
  Loaded loaded{.context = make_context(target, device_.number, weights_),
                .runs = static_cast<int>(module->dispatches.size())};
  loaded.module = loaded.context->load(std::move(module));
  loaded.module->prepare({.inputs = inputs_, .outputs = outputs_});
  return loaded;
}

double Rig::time(const Loaded& loaded) {
  std::ranges::fill(status_, 0);
  runtime::Timings timings;
  const auto start = std::chrono::steady_clock::now();
  loaded.module->run(
      {inputs_, outputs_, status_, nullptr, device_.number < 0 ? nullptr : &timings});
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  // Not every GPU has timestamps.
  return (timings.device_seconds > 0 ? timings.device_seconds : wall.count()) / loaded.runs;
}

bool Rig::tripped() const {
  return std::ranges::any_of(status_, [](std::uint32_t word) { return word != 0; });
}

std::vector<Tensor> Rig::results(const Loaded& loaded) {
  for (std::size_t i = 0; i < before_.size(); ++i) output_memory_[i].copy_from(before_[i]);
  time(loaded);
  std::vector<Tensor> copies;
  for (const Tensor& memory : output_memory_) {
    copies.emplace_back(Tensor::empty(memory.dtype(), memory.shape())).copy_from(memory);
  }
  return copies;
}

}  // namespace andon::engine
