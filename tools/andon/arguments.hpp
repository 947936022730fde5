// The command line, parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "andon/options.hpp"

namespace andon::command {

struct Arguments {
  /// "run", "bench", "plan", "dump", "devices", "cache info" or "cache clear".
  std::string command;
  std::string graph;
  std::vector<std::string> inputs;  ///< Each is NAME=FILE.
  std::vector<std::string> weights;
  std::optional<std::string> folder;
  bool json = false;
  bool brief = false;
  bool check = false;
  bool tune = false;
  std::optional<double> seconds, tune_seconds;

  // What is left out keeps its default, or the value that a reproducer saved.
  std::optional<std::string> device, target, guard, action, precision, reproducer, tiles;
  std::optional<int> threads;
  std::optional<double> epsilon;
  std::optional<std::int64_t> sample_rate;
  std::vector<std::string> sizes;  ///< Each is NAME=N.
};

/// Bad usage is an input error. Gives nothing when it has answered --help or --version.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

/// `options` with each one that the command line gives replaced.
Options with_arguments(Options options, const Arguments& arguments);

}  // namespace andon::command
