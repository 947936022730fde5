#pragma once

#include <string>

#include "arguments.hpp"

namespace andon::command {

struct Outcome {
  std::string text;     ///< For standard output.
  bool failed = false;  ///< The text reports a failure.
};

/// Carries out the command, and gives what it has for standard output.
Outcome execute(const Arguments& arguments);

}  // namespace andon::command
