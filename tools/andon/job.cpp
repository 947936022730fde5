#include "job.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>

#include "andon/error.hpp"
#include "andon/files.hpp"
#include "andon/gguf.hpp"
#include "andon/reproducer.hpp"

namespace andon::command {
namespace {

/// An input or a weight, and where its tensor goes.
template <typename Tensors>
struct Slot {
  Port port;
  Tensors* tensors;
  bool is_weight;

  bool filled() const { return tensors->contains(port.name); }
  std::string text() const { return (is_weight ? "weight '" : "input '") + port.name + "'"; }
};

auto slots(auto& job) {
  std::vector<Slot<std::remove_reference_t<decltype((job.inputs))>>> all;
  for (Port& port : job.graph.inputs()) all.push_back({std::move(port), &job.inputs, false});
  for (Port& port : job.graph.weights()) all.push_back({std::move(port), &job.weights, true});
  return all;
}

Job open_graph(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return {.graph = Graph::load(path)};
  Reproducer saved = load_reproducer(path);
  return {saved.graph, saved.options, std::move(saved.inputs), std::move(saved.weights)};
}

/// A GGUF file need not be named so, as in a store that names files by their hashes.
bool is_gguf(const std::string& path) {
  std::error_code ignored;
  std::string magic(4, '\0');
  if (std::filesystem::is_regular_file(path, ignored)) std::ifstream(path).read(magic.data(), 4);
  return magic == "GGUF" || path.ends_with(".gguf");
}

void load_named(const std::vector<std::string>& bindings, Job& job) {
  const auto all = slots(job);
  std::vector<bool> given(all.size());
  for (const std::string& binding : bindings) {
    // A name may itself hold '=', so the longest one that fits is meant.
    const auto fit = [&](const Slot<TensorMap>& slot) {
      return binding.starts_with(slot.port.name + "=") ? slot.port.name.size() + 1 : 0;
    };
    const auto slot = std::ranges::max_element(all, {}, fit);
    if (slot == all.end() || fit(*slot) == 0) {
      std::string message =
          binding.find('=') == std::string::npos
              ? "expected NAME=FILE.npy, not '" + binding + "'"
              : "the graph has no input '" + binding.substr(0, binding.find('=')) + "'";
      const char* separator = "; its inputs are '";
      for (const Port& port : job.graph.inputs()) {
        message += std::exchange(separator, ", '") + port.name + "'";
      }
      throw Error(ErrorKind::input, message);
    }
    const auto index = static_cast<std::size_t>(slot - all.begin());
    if (given[index]) throw Error(ErrorKind::input, slot->text() + " is given twice");
    given[index] = true;
    (*slot->tensors)[slot->port.name] = load_npy(binding.substr(fit(*slot)), slot->port.dtype);
  }
}

/// Floats lie within +-`scale`. Integers are 0 or 1, which suits indices and masks alike.
Tensor random_tensor(DType dtype, const Dims& shape, float scale, std::minstd_rand& random) {
  Tensor tensor = Tensor::empty(dtype, shape);
  // A large tensor repeats a block, whose prime length falls in step with no row.
  std::vector<float> values(
      static_cast<std::size_t>(std::min<std::int64_t>(tensor.size(), 262'139)));
  for (float& value : values) {
    value = is_float(dtype) ? std::uniform_real_distribution(-scale, scale)(random)
                            : static_cast<float>(std::bernoulli_distribution()(random));
  }
  const Tensor block = Tensor::from(values, {std::ssize(values)}, dtype);
  for (std::int64_t at = 0; at < tensor.size(); at += block.size()) {
    std::memcpy(
        static_cast<char*>(tensor.data()) + at * size_of(dtype), block.data(),
        static_cast<std::size_t>(std::min(block.size(), tensor.size() - at) * size_of(dtype)));
  }
  return tensor;
}

Dims concrete_shape(const Slot<TensorMap>& slot, const SizeValues& sizes) {
  Dims shape;
  for (const Size& size : slot.port.shape) {
    for (const std::string& name : size.names()) {
      if (sizes.contains(name)) continue;
      throw Error(ErrorKind::input, slot.text() + " has the size '" + name +
                                        "', which no file gives; add --size " + name + "=N");
    }
    shape.push_back(size.evaluate(sizes));
  }
  return shape;
}

}  // namespace

Job load_job(const Arguments& arguments) {
  Job job = open_graph(arguments.graph);
  job.options = with_arguments(job.options, arguments);
  std::vector<GgufFile> gguf_files;
  for (const std::string& path : arguments.weights) {
    const TensorMap file =
        is_gguf(path) ? gguf_files.emplace_back(load_gguf(path)).tensors : load_safetensors(path);
    for (const auto& slot : slots(job)) {
      const auto found = file.find(slot.port.name);
      if (found != file.end()) (*slot.tensors)[found->first] = found->second;
    }
  }
  load_named(arguments.inputs, job);
  for (const auto& slot : slots(job)) {
    for (const GgufFile& file : gguf_files) {
      // It throws, and names the format that Andon lacks.
      if (!slot.filled() && file.unsupported.contains(slot.port.name)) file.tensor(slot.port.name);
    }
  }
  return job;
}

SizeValues known_sizes(const Job& job) {
  SizeValues sizes = job.options.sizes;
  for (const auto& slot : slots(job)) {
    if (!slot.filled()) continue;
    const Dims& actual = slot.tensors->at(slot.port.name).shape();
    for (std::size_t axis = 0; axis < std::min(actual.size(), slot.port.shape.size()); ++axis) {
      for (const std::string& name : slot.port.shape[axis].names()) {
        const Size shift = slot.port.shape[axis] - Size::named(name);
        if (shift.is_constant()) sizes.emplace(name, actual[axis] - shift.value());
      }
    }
  }
  return sizes;
}

void require_tensors(const Job& job) {
  for (const auto& slot : slots(job)) {
    if (slot.filled()) continue;
    throw Error(ErrorKind::input, slot.text() + " is missing; give it as " + slot.port.name +
                                      "=FILE.npy, or in the file of --weights");
  }
}

bool invent_tensors(Job& job) {
  const SizeValues sizes = known_sizes(job);
  std::minstd_rand random;
  bool invented = false;
  for (const auto& slot : slots(job)) {
    if (slot.filled()) continue;
    const Dims shape = concrete_shape(slot, sizes);
    // Weights are small, as a trained model's are, so that values keep their size from layer to
    // layer.
    const std::int64_t width = slot.is_weight && shape.size() > 1 ? std::ranges::max(shape) : 1;
    const float scale = 1 / std::sqrt(static_cast<float>(std::max<std::int64_t>(width, 1)));
    (*slot.tensors)[slot.port.name] = random_tensor(slot.port.dtype, shape, scale, random);
    invented = true;
  }
  return invented;
}

}  // namespace andon::command
