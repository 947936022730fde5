#include "commands.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <sstream>
#include <utility>

#include "andon/cache.hpp"
#include "andon/files.hpp"
#include "andon/inspect.hpp"
#include "andon/version.h"
#include "check.hpp"
#include "job.hpp"
#include "status_line.hpp"

namespace andon::command {
namespace {

/// A saved description may hold several devices, and then --device chooses among them.
Options with_saved_device(Options options) {
  std::error_code ignored;
  if (options.device != "auto" && std::filesystem::is_regular_file(options.target, ignored)) {
    // The file's numbering is another machine's.
    options.target += "#" + options.device.substr(0, options.device.find(':'));
  }
  return options;
}

Executable compile_job(const Job& job, StatusLine& status) {
  status.set("compiling");
  Options options = with_saved_device(job.options);
  options.tune_progress = [&status](std::string_view stage, double done) {
    status.set(done < 1 ? stage : "compiling", done < 1 ? done : 0);
  };
  return compile(job.graph, options, job.weights);
}

/// `plan` and `dump` ask a device only when no target is named.
Target offline_target(const Options& options) {
  return options.target.empty() ? device_target(options.device)
                                : find_target(with_saved_device(options).target);
}

std::string summary(const std::string& name, const Tensor& tensor) {
  constexpr std::int64_t kShown = 8;
  std::ostringstream text;
  text << name << ": " << to_string(tensor.dtype()) << '[';
  for (const char* separator = ""; const std::int64_t size : tensor.shape()) {
    text << std::exchange(separator, ", ") << size;
  }
  text << "] =";
  const Tensor first = tensor.contiguous().view({std::min(tensor.size(), kShown)});
  if (is_float(tensor.dtype())) {
    for (const float value : first.to_floats()) text << ' ' << value;
  } else {
    for (const std::int64_t value : first.to_integers()) text << ' ' << value;
  }
  text << (tensor.size() > kShown ? " ...\n" : "\n");
  return text.str();
}

using Results = std::vector<std::pair<std::string, Tensor>>;

/// The outputs, and then the inputs that the call changed.
Results results_of(const Executable& executable, const TensorMap& inputs) {
  const Outputs outputs = executable(inputs);
  Results results(outputs.begin(), outputs.end());
  for (const Port& port : executable.updates()) {
    const bool taken = std::ranges::count(results, port.name, &Results::value_type::first) != 0;
    results.emplace_back(taken ? port.name + ".updated" : port.name, inputs.at(port.name));
  }
  return results;
}

void save_outputs(const Results& outputs, const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    throw Error(ErrorKind::system, folder + ": can't make this folder: " + error.message());
  for (const auto& [name, tensor] : outputs) {
    save_npy(folder + "/" + safe_file_name(name) + ".npy", tensor);
  }
}

std::string run_command(const Arguments& arguments) {
  StatusLine status("reading");
  const Job job = load_job(arguments);
  require_tensors(job);
  const Executable executable = compile_job(job, status);
  status.set("running");
  const Results outputs = results_of(executable, job.inputs);
  std::string text;
  if (arguments.folder) {
    status.set("writing");
    save_outputs(outputs, *arguments.folder);
  } else {
    for (const auto& [name, tensor] : outputs) text += summary(name, tensor);
  }
  return text;
}

std::string bench_command(const Arguments& arguments) {
  StatusLine status("reading");
  Job job = load_job(arguments);
  const bool invented = invent_tensors(job);
  // Opening a device takes a while, and is no part of compiling.
  device_target(job.options.device, with_saved_device(job.options).target);

  const std::int64_t self_tests = statistics().kernels_compiled;
  const auto start = std::chrono::steady_clock::now();
  const Executable executable = compile_job(job, status);
  const std::chrono::duration<double> compiling = std::chrono::steady_clock::now() - start;
  const std::int64_t compiled = statistics().kernels_compiled - self_tests;

  ProfileOptions options{.kernels = !arguments.brief, .progress = status.progress()};
  options.min_seconds = arguments.seconds.value_or(options.min_seconds);
  Profile result;
  try {
    result = profile(executable, job.inputs, options);
  } catch (const GuardError& error) {
    if (!invented) throw;
    throw Error(error.kind(), std::string(error.what()) +
                                  "\nthe tensors that were left out are random; give real ones, "
                                  "or --guard off");
  }
  result.compile_seconds += compiling.count();
  result.kernels_compiled += compiled;
  if (arguments.folder) {
    dump(executable, job.inputs, *arguments.folder, {&result, status.progress()});
  }
  return arguments.json ? to_json(result) : to_text(result);
}

/// Tuning needs the device and an executable, so tensors that were left out are random.
std::string inspect_tuned_command(const Arguments& arguments) {
  StatusLine status("reading");
  Job job = load_job(arguments);
  invent_tensors(job);
  const Executable executable = compile_job(job, status);
  if (arguments.folder) {
    dump(executable, job.inputs, *arguments.folder, {.progress = status.progress()});
    return *arguments.folder + "/index.html\n";
  }
  const PlanInfo plan = describe(executable, job.inputs);
  return arguments.json ? to_json(plan) : to_text(plan);
}

std::string inspect_command(const Arguments& arguments) {
  if (arguments.tune) return inspect_tuned_command(arguments);
  StatusLine status("planning");
  Job job = load_job(arguments);
  job.options.sizes = known_sizes(job);
  const Target target = offline_target(job.options);
  std::erase_if(job.weights, [](const auto& item) { return item.second.quantization().empty(); });
  job.graph = with_weights(job.graph, job.weights);
  if (arguments.folder) {
    dump(job.graph, target, *arguments.folder, job.options, {.progress = status.progress()});
    return *arguments.folder + "/index.html\n";
  }
  const PlanInfo plan = describe(job.graph, target, job.options);
  return arguments.json ? to_json(plan) : to_text(plan);
}

std::string abilities(const DeviceInfo& device) {
  if (!device.unusable.empty()) return "unusable: " + device.unusable;
  const CpuTarget& cpu = device.target.cpu;
  const GpuTarget& gpu = device.target.gpu;
  std::ostringstream text;
  if (device.target.backend == Backend::cpu) {
    text << cpu.arch << ", " << cpu.vector_registers << " registers of " << cpu.vector_bytes * 8
         << " bits" << (cpu.bf16_dot ? ", bf16 dot product" : "") << (cpu.amx ? ", AMX" : "")
         << ", caches of " << (cpu.l1_bytes >> 10) << ", " << (cpu.l2_bytes >> 10) << " and "
         << (cpu.l3_bytes >> 10) << " KiB";
  } else if (device.target.backend == Backend::vulkan) {
    text << (device.hardware_gpu ? "hardware" : "software")
         << (device.hardware_gpu && gpu.shares_host_memory ? ", integrated" : "")
         << ", subgroups of ";
    for (const char* separator = ""; const SubgroupSize& each : gpu.subgroup_sizes) {
      text << std::exchange(separator, " or ") << each.size;
    }
    text << ", " << (gpu.shared_bytes >> 10) << " KiB shared; vulkan-plain"
         << (gpu.matrix_shapes.empty() || gpu.emulates_matrices ? "" : ", vulkan-coopmat")
         << (gpu.matrix2 ? ", vulkan-coopmat2" : "");
  }
  return text.str();
}

std::string listing(const DeviceInfo& device) {
  std::string text;
  std::string margin = device.id;
  for (const std::string& line : {device.name, device.driver, abilities(device)}) {
    margin.resize(11, ' ');
    if (!line.empty()) text += std::exchange(margin, "") + line + "\n";
  }
  return text;
}

std::string devices_command(const Arguments& arguments) {
  const std::vector<DeviceInfo> found = devices();
  if (arguments.json) return to_json(found);
  std::string text;
  for (const DeviceInfo& device : found) text += listing(device);
  return text;
}

Outcome check_command(const Arguments& arguments) {
  if (arguments.device == "reference") {
    throw Error(ErrorKind::input, "--device: the reference gives the answers, so it has no check");
  }
  const std::string only =
      arguments.device ? Tensor::empty(f32, {1}, *arguments.device).device() : "";
  Outcome outcome{"andon " ANDON_VERSION_STRING "\n"};
  for (const DeviceInfo& device : devices()) {
    if (device.id == "reference" || (!only.empty() && device.id != only)) continue;
    outcome.text += listing(device);
    if (device.unusable.empty() && !check_device(device, outcome.text)) outcome.failed = true;
  }
  outcome.text += outcome.failed ? "some checks FAILED\n" : "all checks passed\n";
  return outcome;
}

std::string cache_command(bool clear) {
  if (clear) clear_cache();
  const CacheInfo cache = cache_info();
  std::ostringstream text;
  text << "directory  " << cache.directory << "\nentries    " << cache.entries << "\nbytes      "
       << cache.bytes << " of " << cache.max_bytes << '\n';
  if (!cache.unusable.empty()) text << "not in use " << cache.unusable << '\n';
  return text.str();
}

}  // namespace

Outcome execute(const Arguments& arguments) {
  const std::string& command = arguments.command;
  if (command == "run") return {run_command(arguments)};
  if (command == "bench") return {bench_command(arguments)};
  if (command == "plan" || command == "dump") return {inspect_command(arguments)};
  if (arguments.check) return check_command(arguments);
  if (command == "devices") return {devices_command(arguments)};
  return {cache_command(command == "cache clear")};
}

}  // namespace andon::command
