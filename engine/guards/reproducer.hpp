// Saves a call whose guard tripped, so that `andon run` can replay it.
#pragma once

#include <string>

#include "andon/options.hpp"
#include "engine/guards/monitor.hpp"

namespace andon::engine::guards {

/// Saves the call in a new folder under `options.reproducer_dir`, and returns its path.
std::string save_reproducer(const FinishedCall& call, const Options& options,
                            const std::string& message);

}  // namespace andon::engine::guards
