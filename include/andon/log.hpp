// The level and the destination of Andon's log messages.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace andon {

enum class LogLevel : std::uint8_t { trace, debug, info, warn, error, off };

/// The default is ANDON_LOG, or else `warn`.
void set_log_level(LogLevel level);

using LogSink = std::function<void(LogLevel level, std::string_view message)>;
/// Sends messages to `sink`, from any thread, in place of standard error. `{}` restores the
/// default.
void set_log_sink(LogSink sink);

/// Logs a message as Andon logs its own, for a front end that reports on its behalf.
void write_log(LogLevel level, std::string_view message);

}  // namespace andon
