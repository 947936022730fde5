#pragma once

#include <string>

#include "andon/options.hpp"
#include "runtime/guards/monitor.hpp"

namespace andon::runtime::guards {

/// Saves the call in a new folder under `options.reproducer_dir`, and returns its path.
std::string save_reproducer(const FinishedCall& call, const Options& options,
                            const std::string& message);

}  // namespace andon::runtime::guards
