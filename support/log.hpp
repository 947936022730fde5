// The logger. Every message that the library prints goes through it.
#pragma once

#include <string_view>

#include "andon/log.hpp"

namespace andon::inline support {

bool log_enabled(LogLevel level);
void log(LogLevel level, std::string_view message);

}  // namespace andon::inline support
