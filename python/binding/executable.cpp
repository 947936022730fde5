// Compiling, running and inspecting.
#include <algorithm>

#include "andon/inspect.hpp"
#include "binding.hpp"

namespace andon::python {
namespace {

using namespace nb::literals;

template <typename T>
T option_value(nb::handle value, const char* name) {
  if (T result{}; nb::try_cast(value, result)) return result;
  throw Error(ErrorKind::input,
              "option '" + std::string(name) + "' can't hold " + nb::repr(value).c_str());
}

Tiling to_tiling(nb::handle levels) {
  const auto is_triple = [](nb::handle object) {
    return PySequence_Check(object.ptr()) != 0 && nb::len(object) == 3;
  };
  const auto level = [&](int index) {
    if (!is_triple(levels) || !is_triple(levels[index])) {
      throw Error(ErrorKind::input, "option 'tiling' is (macro, midi, micro), each an (m, n, k)");
    }
    const auto size = [&](int axis) {
      return option_value<std::int64_t>(levels[index][axis], "tiling");
    };
    return TileSize{size(0), size(1), size(2)};
  };
  return {level(0), level(1), level(2)};
}

/// `function` may be None. It is borrowed, and must outlive the result.
Progress to_progress(nb::handle function) {
  if (function.is_none()) return {};
  return [function](std::string_view stage, double done) {
    const nb::gil_scoped_acquire acquired;
    function(std::string(stage), done);
  };
}

/// Converts an andon.options.Options, which must outlive the result.
Options to_options(nb::handle given) {
  const auto text = [&](const char* name) {
    return option_value<std::string>(given.attr(name), name);
  };
  Options options{
      .device = text("device"),
      .target = text("target"),
      .guard = parse_guard_mode(text("guard")),
      .precision = parse_precision(text("precision")),
      .threads = option_value<int>(given.attr("threads"), "threads"),
      .action = parse_guard_action(text("action")),
      .epsilon = option_value<double>(given.attr("epsilon"), "epsilon"),
      .sample_rate = option_value<std::int64_t>(given.attr("sample_rate"), "sample_rate"),
      .reproducer_dir = text("reproducer_dir"),
      .tune = option_value<bool>(given.attr("tune"), "tune"),
      .tune_seconds = option_value<double>(given.attr("tune_seconds"), "tune_seconds"),
      .tune_progress = to_progress(nb::object(given.attr("tune_progress")))};
  for (const auto& [name, value] : nb::cast<nb::dict>(given.attr("sizes"))) {
    options.sizes.emplace(option_value<std::string>(name, "sizes"),
                          option_value<std::int64_t>(value, "sizes"));
  }
  if (!given.attr("tiling").is_none()) options.tiling = to_tiling(given.attr("tiling"));
  return options;
}

std::int64_t to_size_value(nb::handle name, nb::handle value) {
  if (std::int64_t result = 0; PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, result)) {
    return result;
  }
  fail_type("size " + std::string(nb::repr(name).c_str()) + " must be an integer of 64 bits, not " +
            nb::repr(value).c_str());
}

SizeValues to_sizes(nb::handle given) {
  SizeValues sizes;
  if (given.is_none()) return sizes;
  if (!PyMapping_Check(given.ptr()) || !nb::hasattr(given, "keys")) {
    fail_type("sizes must map names to integers, and are a " + class_of(given));
  }
  for (const nb::handle name : given) {
    sizes.emplace(nb::str(name).c_str(), to_size_value(name, nb::object(given[name])));
  }
  return sizes;
}

SizeRanges to_ranges(const nb::dict& given) {
  SizeRanges ranges;
  for (const auto& [name, ends] : given) {
    const bool is_pair =
        (nb::isinstance<nb::tuple>(ends) || nb::isinstance<nb::list>(ends)) && nb::len(ends) == 2;
    const auto end = [&](int which) {
      return to_size_value(name, is_pair ? nb::object(ends[which]) : nb::borrow(ends));
    };
    ranges[nb::str(name).c_str()] = {end(0), end(1)};
  }
  return ranges;
}

/// An executable, and for each input whether a call writes to it.
struct PyExecutable : Executable {
  explicit PyExecutable(Executable compiled) : Executable(std::move(compiled)) {
    for (const Port& port : inputs()) {
      is_updated.push_back(std::ranges::count(updates(), port.name, &Port::name) != 0);
    }
  }

  std::vector<bool> is_updated;
};

/// A named target needs no device, as with `andon plan`.
Target target_to_describe(const Options& options) {
  const bool offline = !options.target.empty() && options.device == "auto";
  return offline ? find_target(options.target) : device_target(options.device, options.target);
}

/// Checks that there is one object for each port. The tuple keeps them alive during the call, even
/// if another thread changes the caller's list.
nb::tuple one_for_each(nb::handle objects, const std::vector<Port>& ports, const char* kind) {
  if (!nb::isinstance<nb::list>(objects) && !nb::isinstance<nb::tuple>(objects)) {
    fail_type(std::string(kind) + "s must be a list or a tuple, not " + class_of(objects));
  }
  nb::tuple held(objects);
  if (held.size() != ports.size()) {
    std::string names;
    for (const Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
    throw Error(ErrorKind::input, "the graph has " + std::to_string(ports.size()) + " " + kind +
                                      "s (" + names + "), and got " + std::to_string(held.size()));
  }
  return held;
}

Tensor import_for(nb::handle object, const Port& port, const char* kind,
                  PyTensor (*import_as)(nb::handle, const Role&) = import_tensor) {
  const Role role{kind, port.name};
  Tensor imported = import_as(object, role).tensor;
  if (imported.dtype() != port.dtype) {
    fail_type(role.text() + " must be " + std::string(to_string(port.dtype)) + ", and is " +
              std::string(to_string(imported.dtype())));
  }
  return imported;
}

struct Inputs {
  std::vector<Tensor> tensors;
  Library library = Library::andon;
};

Inputs import_inputs(const PyExecutable& executable, nb::handle objects, bool will_run) {
  const std::vector<Port>& ports = executable.inputs();
  const nb::tuple held = one_for_each(objects, ports, "input");
  Inputs inputs;
  inputs.tensors.reserve(ports.size());
  for (const nb::handle object : held) {
    const std::size_t i = inputs.tensors.size();
    inputs.tensors.push_back(will_run && executable.is_updated[i]
                                 ? import_for(object, ports[i], "updated input", import_output)
                                 : import_for(object, ports[i], "input"));
    const Library library = library_of(object);
    if (library != Library::andon && inputs.library != Library::torch) inputs.library = library;
  }
  return inputs;
}

TensorMap named_inputs(const PyExecutable& executable, nb::handle objects) {
  const Inputs inputs = import_inputs(executable, objects, false);
  TensorMap named;
  for (std::size_t i = 0; i < inputs.tensors.size(); ++i) {
    named.emplace(executable.inputs()[i].name, inputs.tensors[i]);
  }
  return named;
}

nb::list run(const PyExecutable& executable, nb::handle input_objects, nb::handle output_objects,
             bool as_torch, nb::handle given_sizes) {
  const Inputs inputs = import_inputs(executable, input_objects, true);
  const SizeValues sizes = to_sizes(given_sizes);
  const std::vector<Port>& ports = executable.outputs();
  std::vector<Tensor> outputs(ports.size());
  const nb::tuple given =
      output_objects.is_none() ? nb::tuple() : one_for_each(output_objects, ports, "output");
  const auto is_given = [&](std::size_t i) { return i < given.size() && !given[i].is_none(); };
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (is_given(i)) outputs[i] = import_for(given[i], ports[i], "output", import_output);
  }

  without_gil([&] { executable.run(inputs.tensors, outputs, sizes); });

  const Library library = as_torch ? Library::torch : inputs.library;
  nb::list results;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    results.append(is_given(i) ? nb::object(given[i])
                               : export_tensor(std::move(outputs[i]), library));
  }
  return results;
}

template <typename Summary>
nb::tuple text_and_json(const Summary& summary) {
  return nb::make_tuple(to_text(summary), to_json(summary));
}

nb::tuple run_profile(const PyExecutable& executable, nb::handle objects, double min_seconds,
                      int min_calls, bool kernels, bool ceiling, nb::handle progress,
                      nb::handle sizes) {
  const TensorMap inputs = named_inputs(executable, objects);
  const ProfileOptions options{min_seconds,           min_calls,      kernels, ceiling,
                               to_progress(progress), to_sizes(sizes)};
  return text_and_json(without_gil([&] { return profile(executable, inputs, options); }));
}

}  // namespace

void bind_executable(nb::module_& module, nb::class_<Graph>& graph) {
  graph
      .def("plan",
           [](const Graph& self, nb::handle given) {
             const Options options = to_options(given);
             return text_and_json(
                 without_gil([&] { return describe(self, target_to_describe(options), options); }));
           })
      .def("dump", [](const Graph& self, const std::string& folder, nb::handle given) {
        const Options options = to_options(given);
        without_gil([&] { dump(self, target_to_describe(options), folder, options); });
      });

  nb::class_<PyExecutable>(module, "Executable")
      .def(
          "__init__",
          [](PyExecutable* self, const Graph& source, nb::handle given, const nb::dict& objects) {
            const Options options = to_options(given);
            const TensorMap weights = import_tensors(objects, "weight");
            new (self) PyExecutable(without_gil([&] { return compile(source, options, weights); }));
          },
          nb::keep_alive<1, 3>())
      .def("run", run, "inputs"_a.none(), "outputs"_a = nb::none(), "as_torch"_a = false,
           "sizes"_a = nb::none())
      .def("prepare",
           [](const PyExecutable& self, const nb::dict& given) {
             const SizeRanges ranges = to_ranges(given);
             without_gil([&] { self.prepare(ranges); });
           })
      .def("updates", [](const PyExecutable& self) { return from_ports(self.updates()); })
      .def("inputs", [](const PyExecutable& self) { return from_ports(self.inputs()); })
      .def("outputs", [](const PyExecutable& self) { return from_ports(self.outputs()); })
      .def("device", [](const PyExecutable& self) { return self.device(); })
      .def("reports",
           [](const PyExecutable& self) {
             return to_list(without_gil([&] { return self.reports(); }), from_report);
           })
      .def(
          "plan",
          [](const PyExecutable& self, nb::handle objects, nb::handle given) {
            const TensorMap inputs = named_inputs(self, objects);
            const SizeValues sizes = to_sizes(given);
            return text_and_json(without_gil([&] { return describe(self, inputs, sizes); }));
          },
          "inputs"_a, "sizes"_a = nb::none())
      .def("profile", run_profile, "inputs"_a, "min_seconds"_a, "min_calls"_a, "kernels"_a,
           "ceiling"_a, "progress"_a.none(), "sizes"_a.none())
      .def(
          "dump",
          [](const PyExecutable& self, nb::handle objects, const std::string& folder,
             nb::handle sizes) {
            const TensorMap inputs = named_inputs(self, objects);
            const DumpOptions options{.sizes = to_sizes(sizes)};
            without_gil([&] { dump(self, inputs, folder, options); });
          },
          "inputs"_a, "folder"_a, "sizes"_a.none());
}

}  // namespace andon::python
