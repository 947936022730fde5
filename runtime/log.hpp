// The library prints only through here.
#pragma once

#include <string_view>

#include "andon/log.hpp"

namespace andon::runtime {

bool log_enabled(LogLevel level);
void log(LogLevel level, std::string_view message);

}  // namespace andon::runtime
