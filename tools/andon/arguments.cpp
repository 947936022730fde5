#include "arguments.hpp"

#include <CLI/CLI.hpp>
#include <charconv>

#include "andon/error.hpp"
#include "andon/version.h"

namespace andon::command {
namespace {

constexpr const char* kFooter =
    "Exit status: 0 done, 2 bad usage or input, 3 a guard tripped, 1 anything else.\n"
    "Environment: ANDON_CACHE_DIR, ANDON_NUM_THREADS, ANDON_LOG, ANDON_DUMP_DIR.";

/// A command that takes a graph, with the options that decide its plan.
CLI::App& add_graph_command(CLI::App& app, const char* name, const char* what, Arguments& to) {
  CLI::App& command = *app.add_subcommand(name, what);
  command.add_option("GRAPH", to.graph, "A .andon file, or a reproducer's folder")
      ->required()
      ->type_name("");
  command.add_option("INPUTS", to.inputs, "Inputs by name")->type_name("NAME=FILE.npy");
  command
      .add_option("--weights", to.weights,
                  "The weights, and any input not given by name: a .safetensors file, a "
                  "checkpoint's .index.json, or a .gguf file")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--size", to.sizes, "Binds a named size that no input file gives")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  command.add_option("--device", to.device, "auto (default), cpu, vulkan, vulkan:N or reference");
  command.add_option(
      "--target", to.target,
      "host, x86-64-v2, x86-64-v3, x86-64-v4, x86-64-amx, aarch64, vulkan-plain, vulkan-coopmat, "
      "vulkan-coopmat2, vulkan-intel-xe, vulkan-amd-rdna3, or a file saved from 'devices --json'");
  command.add_option("--guard", to.guard, "off, on (default) or strict");
  command.add_option("--precision", to.precision, "exact (default), f16, bf16 or i8");
  command.add_option("--threads", to.threads, "On the CPU; by default every core")->type_name("N");
  command.add_option("--tiles", to.tiles, "Forces the macro, midi and micro tiles of every matmul")
      ->type_name("MxNxK/MxNxK/MxNxK");
  CLI::Option* tune = command.add_flag(
      "--tune", to.tune, "Times each kernel's schedules on the device, and uses the fastest");
  command
      .add_option("--tune-seconds", to.tune_seconds,
                  "How long to tune for; default 30, and 0 only uses earlier winners")
      ->needs(tune);
  return command;
}

void add_guard_options(CLI::App& command, Arguments& to) {
  command.add_option("--action", to.action, "When a guard trips: stop (default) or log");
  command.add_option("--epsilon", to.epsilon, "The error that strict guards allow; default 1e-5");
  command
      .add_option("--sample-rate", to.sample_rate,
                  "Strict guards recompute every Nth element; default 1000")
      ->type_name("N");
  command.add_option("--reproducer", to.reproducer, "When a guard trips, saves what replays it")
      ->type_name("DIR");
}

CLI::Option* add_folder(CLI::App& command, const char* what, Arguments& to) {
  return command.add_option("-o,--output", to.folder, what)->type_name("DIR");
}

void add_commands(CLI::App& app, Arguments& to) {
  CLI::App& run = add_graph_command(app, "run", "Runs a graph on tensors from files", to);
  add_folder(run, "Writes DIR/<output>.npy; without it, the outputs are only summarised", to);
  add_guard_options(run, to);

  CLI::App& bench =
      add_graph_command(app, "bench", "Times a graph; missing tensors are random", to);
  bench.add_flag("--json", to.json, "Prints JSON");
  bench.add_flag("--brief", to.brief, "Times whole calls only, not each kernel");
  bench.add_option("--seconds", to.seconds, "How long to keep calling; default 0.5");
  add_folder(bench, "Also writes a dump, with the times in its page", to);
  add_guard_options(bench, to);

  add_graph_command(app, "plan", "Shows the kernels, and why they were not fused further", to)
      .add_flag("--json", to.json, "Prints JSON");
  CLI::App& dump =
      add_graph_command(app, "dump", "Writes every stage, the code and index.html", to);
  add_folder(dump, "The folder to write", to)->required();

  CLI::App& devices = *app.add_subcommand("devices", "Lists what Andon can run on here");
  CLI::Option* json = devices.add_flag("--json", to.json,
                                       "Prints a description that --target reads on any machine");
  CLI::Option* check = devices.add_flag(
      "--check", to.check, "Tests and times each device, and prints a report for a bug report");
  check->excludes(json);
  devices.add_option("--device", to.device, "Checks only this one: cpu, vulkan or vulkan:N")
      ->needs(check);

  CLI::App& cache = *app.add_subcommand("cache", "The disk cache of compiled kernels");
  cache.require_subcommand(1);
  cache.add_subcommand("info", "Shows where it is and how full");
  cache.add_subcommand("clear", "Empties it");
}

std::string command_name(const CLI::App& app) {
  std::string name;
  for (const CLI::App* level = &app; !level->get_subcommands().empty();) {
    level = level->get_subcommands().front();
    name += (name.empty() ? "" : " ") + level->get_name();
  }
  return name;
}

/// Takes a number, and then `separator` unless that is the end of the text.
bool take_number(std::string_view& text, std::int64_t& number, std::string_view separator) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  const bool ends_well = separator.empty() ? text.empty() : text.starts_with(separator);
  if (ends_well) text.remove_prefix(separator.size());
  return error == std::errc() && number >= 0 && ends_well;
}

Tiling parse_tiles(const std::string& text) {
  std::string_view rest = text;
  const auto take = [&](TileSize& size, std::string_view separator) {
    return take_number(rest, size.m, "x") && take_number(rest, size.n, "x") &&
           take_number(rest, size.k, separator);
  };
  Tiling tiling;
  if (take(tiling.macro, "/") && take(tiling.midi, "/") && take(tiling.micro, "")) return tiling;
  throw Error(ErrorKind::input, "--tiles: expected the macro, midi and micro tiles, as in " +
                                    std::string("64x64x32/32x32x32/4x4x1, not '") + text + "'");
}

SizeValues parse_sizes(const std::vector<std::string>& bindings) {
  SizeValues sizes;
  for (const std::string& binding : bindings) {
    const std::size_t equals = binding.rfind('=');
    std::string_view digits = std::string_view(binding).substr(equals + 1);
    std::int64_t value = 0;
    if (equals == std::string::npos || equals == 0 || !take_number(digits, value, "")) {
      throw Error(ErrorKind::input,
                  "--size: expected NAME=N, with N from 0 up, not '" + binding + "'");
    }
    const auto entry = sizes.emplace(binding.substr(0, equals), value).first;
    if (entry->second != value) {
      throw Error(ErrorKind::input, "--size: '" + entry->first + "' is given two values");
    }
  }
  return sizes;
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Compiles tensor graphs to fused, guarded kernels for the CPU and Vulkan.", "andon");
  app.footer(kFooter);
  app.set_version_flag("--version", "andon " ANDON_VERSION_STRING);
  app.require_subcommand(0, 1);
  add_commands(app, arguments);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      throw CLI::ValidationError("expected a command: run, bench, plan, dump, devices or cache");
    }
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    const std::string name = command_name(app);
    throw Error(ErrorKind::input, std::string(error.what()) + "; see 'andon " + name +
                                      (name.empty() ? "" : " ") + "--help'");
  }
  arguments.command = command_name(app);
  if (arguments.folder == "") throw Error(ErrorKind::input, "-o: the folder's name is empty");
  return arguments;
}

Options with_arguments(Options options, const Arguments& arguments) {
  if (arguments.threads.value_or(1) < 1) {
    throw Error(ErrorKind::input,
                "--threads: expected 1 or more, not " + std::to_string(*arguments.threads));
  }
  options.device = arguments.device.value_or(options.device);
  options.target = arguments.target.value_or(options.target);
  options.threads = arguments.threads.value_or(options.threads);
  options.epsilon = arguments.epsilon.value_or(options.epsilon);
  options.sample_rate = arguments.sample_rate.value_or(options.sample_rate);
  options.reproducer_dir = arguments.reproducer.value_or(options.reproducer_dir);
  options.tune = arguments.tune;
  options.tune_seconds = arguments.tune_seconds.value_or(options.tune_seconds);
  if (arguments.guard) options.guard = parse_guard_mode(*arguments.guard);
  if (arguments.action) options.action = parse_guard_action(*arguments.action);
  if (arguments.precision) options.precision = parse_precision(*arguments.precision);
  if (arguments.tiles) options.tiling = parse_tiles(*arguments.tiles);
  for (const auto& [name, value] : parse_sizes(arguments.sizes)) options.sizes[name] = value;
  return options;
}

}  // namespace andon::command
