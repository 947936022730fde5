#pragma once

#include <string>

#include "arguments.hpp"

namespace andon::command {

/// Carries out the command, and gives what it has for standard output.
std::string execute(const Arguments& arguments);

}  // namespace andon::command
