// Compiling and running from C.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <charconv>

#include "andon/dlpack.hpp"
#include "andon/inspect.hpp"
#include "engine/c_api/boundary.hpp"
#include "engine/c_api/weights.hpp"
#include "ir/graph/graph.hpp"

using namespace andon;
using namespace andon::c_api;

namespace {

/// An executable's ports as C structs. The names point into the executable.
class PortTable {
 public:
  explicit PortTable(const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      Dims& shape = shapes_.emplace_back();
      for (const Size& size : port.shape) shape.push_back(size.is_constant() ? size.value() : -1);
      ports_.push_back({port.name.c_str(), to_c(port.dtype), shape.size(), shape.data()});
    }
  }

  void give(const andon_port** ports, size_t* count) const {
    required(count, "count");
    *required(ports, "ports") = ports_.data();
    *count = ports_.size();
  }

 private:
  std::deque<Dims> shapes_;
  std::vector<andon_port> ports_;
};

std::vector<size_t> updated_positions(const Executable& executable) {
  const std::vector<Port>& inputs = executable.inputs();
  std::vector<size_t> positions;
  for (const Port& port : executable.updates()) {
    const auto input = std::ranges::find(inputs, port.name, &Port::name);
    positions.push_back(static_cast<size_t>(input - inputs.begin()));
  }
  return positions;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the C header names these.
struct andon_options {
  Options options;
};

struct andon_executable {
  Executable executable;
  PortTable inputs{executable.inputs()};
  PortTable outputs{executable.outputs()};
  PortTable updates{executable.updates()};
  std::vector<size_t> updated_inputs = updated_positions(executable);
};
// NOLINTEND(readability-identifier-naming)

namespace {

using OwnedTensor = std::unique_ptr<andon_tensor, void (*)(andon_tensor*)>;

template <typename T>
T parse_number(std::string_view name, std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    fail(ErrorKind::input, "option '", name, "' can't be '", text, "'");
  }
  return number;
}

void set_option(Options& options, std::string_view name, std::string_view value) {
  if (name == "device") {
    options.device = value;
  } else if (name == "target") {
    options.target = value;
  } else if (name == "guard") {
    options.guard = parse_guard_mode(value);
  } else if (name == "precision") {
    options.precision = parse_precision(value);
  } else if (name == "threads") {
    options.threads = parse_number<int>(name, value);
  } else if (name == "action") {
    options.action = parse_guard_action(value);
  } else if (name == "epsilon") {
    options.epsilon = parse_number<double>(name, value);
  } else if (name == "sample_rate") {
    options.sample_rate = parse_number<std::int64_t>(name, value);
  } else if (name == "reproducer_dir") {
    options.reproducer_dir = value;
  } else if (name == "tune") {
    if (value != "true" && value != "false") {
      fail(ErrorKind::input, "option 'tune' is 'true' or 'false', and can't be '", value, "'");
    }
    options.tune = value == "true";
  } else if (name == "tune_seconds") {
    options.tune_seconds = parse_number<double>(name, value);
  } else {
    fail(ErrorKind::input, "unknown option '", name,
         "'; the options are device, target, guard, precision, threads, action, epsilon, "
         "sample_rate, reproducer_dir, tune and tune_seconds");
  }
}

void check_count(const std::vector<Port>& ports, size_t count, std::string_view role) {
  if (count != ports.size()) {
    fail(ErrorKind::input, role, "_count is ", count, ", and the graph has ", ports.size());
  }
}

std::vector<Tensor> borrow_inputs(const Executable& executable, const andon_tensor* const* inputs,
                                  size_t count) {
  check_count(executable.inputs(), count, "input");
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (const andon_tensor* input : array(inputs, count, "inputs")) {
    tensors.push_back(borrow(input, "input", executable.inputs()[tensors.size()].name));
  }
  return tensors;
}

void check_writable(const andon_tensor& tensor, std::string_view role, std::string_view name) {
  if ((tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    fail(ErrorKind::input, role, " '", name, "' is read-only");
  }
  if ((tensor.flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0) {
    fail(ErrorKind::input, role, " '", name,
         "' is flagged as a copy, so the result would not reach its producer");
  }
}

PlanInfo plan_of(const andon_executable* handle, const andon_tensor* const* inputs, size_t count) {
  const Executable& executable = required(handle, "executable")->executable;
  const std::vector<Tensor> tensors = borrow_inputs(executable, inputs, count);
  TensorMap named;
  for (size_t i = 0; i < count; ++i) named[executable.inputs()[i].name] = tensors[i];
  return describe(executable, named);
}

}  // namespace

andon_status andon_options_create(andon_options** options) {
  return at_boundary([&] {
    required(options, "options");
    *options = std::make_unique<andon_options>().release();
  });
}

andon_status andon_options_set(andon_options* options, const char* name, const char* value) {
  return at_boundary([&] {
    set_option(required(options, "options")->options, required(name, "name"),
               required(value, "value"));
  });
}

andon_status andon_options_set_size(andon_options* options, const char* name, int64_t value) {
  return at_boundary(
      [&] { required(options, "options")->options.sizes[required(name, "name")] = value; });
}

void andon_options_destroy(andon_options* options) { delete options; }

andon_status andon_compile(const andon_graph* graph, const andon_options* options,
                           const andon_weights* weights, andon_executable** executable) {
  return at_boundary([&] {
    required(executable, "executable");
    if (weights != nullptr) weights->check_none_left_out(required(graph, "graph")->graph);
    Executable compiled =
        compile(required(graph, "graph")->graph, options != nullptr ? options->options : Options{},
                weights != nullptr ? weights->tensors : TensorMap{});
    *executable = std::make_unique<andon_executable>(std::move(compiled)).release();
  });
}

void andon_executable_destroy(andon_executable* executable) { delete executable; }

andon_status andon_executable_inputs(const andon_executable* executable, const andon_port** ports,
                                     size_t* count) {
  return at_boundary([&] { required(executable, "executable")->inputs.give(ports, count); });
}

andon_status andon_executable_outputs(const andon_executable* executable, const andon_port** ports,
                                      size_t* count) {
  return at_boundary([&] { required(executable, "executable")->outputs.give(ports, count); });
}

andon_status andon_executable_updates(const andon_executable* executable, const andon_port** ports,
                                      size_t* count) {
  return at_boundary([&] { required(executable, "executable")->updates.give(ports, count); });
}

andon_status andon_output_shape(const andon_executable* executable,
                                const andon_tensor* const* inputs, size_t input_count,
                                size_t output, int64_t* shape) {
  return at_boundary([&] {
    const SizeValues sizes = plan_of(executable, inputs, input_count).sizes;
    const std::vector<Port>& ports = executable->executable.outputs();
    if (output >= ports.size()) {
      fail(ErrorKind::input, "there is no output ", output, "; the graph has ", ports.size());
    }
    const Dims dims = ir::concrete(ports[output].shape, sizes);
    std::ranges::copy(dims, array(shape, dims.size(), "shape").begin());
  });
}

andon_status andon_run(const andon_executable* executable, const andon_tensor* const* inputs,
                       size_t input_count, andon_tensor** outputs, size_t output_count) {
  return andon_run_with_sizes(executable, inputs, input_count, outputs, output_count, nullptr, 0);
}

andon_status andon_run_with_sizes(const andon_executable* executable,
                                  const andon_tensor* const* inputs, size_t input_count,
                                  andon_tensor** outputs, size_t output_count,
                                  const andon_size* sizes, size_t size_count) {
  return at_boundary([&] {
    const Executable& compiled = required(executable, "executable")->executable;
    const std::vector<Tensor> arguments = borrow_inputs(compiled, inputs, input_count);
    for (const size_t i : executable->updated_inputs) {
      check_writable(*inputs[i], "updated input", compiled.inputs()[i].name);
    }
    SizeValues given;
    for (const andon_size& size : array(sizes, size_count, "sizes")) {
      given[required(size.name, "a size's name")] = size.value;
    }
    check_count(compiled.outputs(), output_count, "output");
    const std::span<andon_tensor*> slots = array(outputs, output_count, "outputs");
    std::vector<Tensor> results(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      if (slots[i] == nullptr) continue;
      const std::string& name = compiled.outputs()[i].name;
      results[i] = borrow(slots[i], "output", name);
      check_writable(*slots[i], "output", name);
    }

    compiled.run(arguments, results, given);

    // The caller gets all of the new tensors or none.
    std::vector<std::pair<size_t, OwnedTensor>> made;
    for (size_t i = 0; i < output_count; ++i) {
      if (slots[i] != nullptr) continue;
      andon_tensor* tensor = to_dlpack(results[i]);
      made.emplace_back(i, OwnedTensor(tensor, tensor->deleter));
    }
    for (auto& [i, tensor] : made) slots[i] = tensor.release();
  });
}

andon_status andon_prepare(const andon_executable* executable, const andon_size_range* ranges,
                           size_t range_count) {
  return at_boundary([&] {
    SizeRanges given;
    for (const andon_size_range& range : array(ranges, range_count, "ranges")) {
      given[required(range.name, "a range's name")] = {range.least, range.greatest};
    }
    required(executable, "executable")->executable.prepare(given);
  });
}

andon_status andon_tensor_copy(const andon_tensor* tensor, const char* device,
                               andon_tensor** copy) {
  return at_boundary([&] {
    required(copy, "copy");
    const Tensor source = borrow(tensor, "argument", "tensor");
    const Tensor made = Tensor::empty(source.dtype(), source.shape(), required(device, "device"));
    made.copy_from(source);
    *copy = to_dlpack(made);
  });
}

andon_status andon_plan_json(const andon_executable* executable, const andon_tensor* const* inputs,
                             size_t input_count, char** json) {
  return at_boundary([&] {
    required(json, "json");
    *json = give_text(to_json(plan_of(executable, inputs, input_count)));
  });
}

andon_status andon_devices_json(char** json) {
  return at_boundary([&] {
    required(json, "json");
    *json = give_text(to_json(devices()));
  });
}
