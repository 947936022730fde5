// Compiles graphs with the first Vulkan device's driver, and prints a line for each kernel, with
// tabs between the graph, the kernel, its subgroup size, registers, spills, schedules tried and
// seconds. The device needn't execute anything, so it skips the self-test. ./dev gpus runs this.
#include <algorithm>
#include <ctime>
#include <filesystem>
#include <iostream>
#include <map>
#include <set>

#include "andon/inspect.hpp"
#include "andon/ops.hpp"
#include "andon/quantize.hpp"
#include "codegen/pipeline.hpp"
#include "engine/code_cache.hpp"
#include "engine/quantized_weights.hpp"
#include "engine/targets/spills.hpp"
#include "runtime/vulkan/pipelines.hpp"

namespace {

using namespace andon;
using runtime::vulkan::Device;

/// The processor's time, which other processes don't lengthen. All the work is on one thread.
double seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// A weight whose name starts with a block format's is quantised.
Graph load_sample(const std::string& path) {
  const Graph graph = Graph::load(path);
  TensorMap weights;
  for (const Port& port : graph.weights()) {
    if (!port.name.starts_with("q4_0") && !port.name.starts_with("q8_0")) continue;
    Dims shape;
    for (const Size& size : port.shape) shape.push_back(size.evaluate({}));
    weights[port.name] = quantize(Tensor::full(f32, shape, 1), port.name.substr(0, 4));
  }
  return with_weights(graph, weights);
}

struct Search {
  std::set<std::string> variants;
  double seconds = 0;
};

void compile_sample(Device& device, const Target& target, const std::string& path) {
  const std::string name = std::filesystem::path(path).stem();
  const Graph graph = load_sample(path);
  const double start = seconds();
  const codegen::SpillCounter count = engine::spill_counter(device.index(), target);
  if (!count) throw Error(ErrorKind::device, "this driver doesn't report spills");
  std::map<const ir::Kernel*, Search> searches;
  codegen::Sizing sizing{{{"batch", 4}, {"seq", 512}}};
  sizing.count_spills = [&](const ir::Kernel& kernel, const codegen::Schedule& schedule) {
    const double before = seconds();
    const std::int64_t spills = count(kernel, schedule);
    searches[&kernel].variants.insert(schedule.variant);
    searches[&kernel].seconds += seconds() - before;
    return spills;
  };
  const Options options{.precision = name.ends_with("_i8") ? Precision::i8 : Precision::exact};
  codegen::Compiler compiler(engine::with_packed_layouts(*ir::GraphAccess::graph(graph), target),
                             options, target, engine::cached_code(target));
  const auto [module, sized] = compiler.compile({}, sizing);
  std::set<const ir::Code*> printed;
  for (const ir::Dispatch& dispatch : module->dispatches) {
    const ir::Code* code = dispatch.code.get();
    if (!printed.insert(code).second) continue;
    const auto pipelines = device.pipelines().get({&code, 1}, 1).front();
    std::int64_t registers = 0;
    std::int64_t spills = 0;
    for (const auto& shader : pipelines->statistics()) {
      registers = std::max(registers, shader.registers);
      spills += shader.spills;
    }
    const Search& search = searches[sized->plan->steps[dispatch.step].kernel.get()];
    std::cout << name << '\t' << code->title << '\t'
              << std::get<ir::VulkanCode>(code->binary).shaders.front().subgroup_size << '\t'
              << registers << '\t' << spills << '\t' << search.variants.size() << '\t'
              << search.seconds << '\n';
  }
  std::cout << name << "\ttotal\t0\t0\t0\t0\t" << seconds() - start << '\n' << std::flush;

  // As a later process would, this has only the disk cache to remember the spills by.
  const std::int64_t built = device.counts().pipelines;
  sizing.count_spills = engine::spill_counter(device.index(), target);
  compiler.compile({}, sizing);
  if (device.counts().pipelines != built) {
    throw Error(ErrorKind::internal, name + ": its spills were counted again");
  }
}

/// Lets the validation layers see this device's memory, and a call that is split.
void submit_a_call(Target target) {
  target.gpu.max_submission_clocks = 1000;
  Graph graph;
  const Value x = graph.input("x", f16, {256, 256});
  graph.output("y", softmax(matmul(x, x), -1));
  compile(graph, target, {.device = "vulkan:0", .guard = GuardMode::off})(
      {{"x", Tensor::full(f16, {256, 256}, 0)}});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::shared_ptr<Device> device = runtime::vulkan::open_device(0);
    const Target target = device->target([](Device& own) { return own.adapter().info.target; });
    std::cout << target.name << '\n';
    for (int i = 1; i < argc; ++i) compile_sample(*device, target, argv[i]);
    submit_a_call(target);
    if (!runtime::vulkan::validation_active()) {
      throw Error(ErrorKind::device, "the validation layers are not loaded");
    }
    return runtime::vulkan::validation_messages() == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
