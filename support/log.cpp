// The loggers are our own objects, and never enter spdlog's registry, which belongs to the host.
#include "support/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "support/fork_gate.hpp"

namespace andon {
namespace {

struct LevelName {
  std::string_view name;
  LogLevel level;
};
constexpr std::array<LevelName, 7> kLevelNames{{{"trace", LogLevel::trace},
                                                {"debug", LogLevel::debug},
                                                {"info", LogLevel::info},
                                                {"warn", LogLevel::warn},
                                                {"warning", LogLevel::warn},
                                                {"error", LogLevel::error},
                                                {"off", LogLevel::off}}};

std::optional<LogLevel> parse_level(std::string word) {
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  for (const auto& [name, level] : kLevelNames) {
    if (word == name) return level;
  }
  return {};
}

class Logger {
 public:
  // Never destroyed: other threads may log during exit, and a sink may belong to an interpreter
  // that is gone by then.
  static Logger& get() {
    static Logger& logger = *new Logger;
    return logger;
  }

  LogLevel level() const { return level_.load(std::memory_order_relaxed); }
  void set_level(LogLevel level) { level_ = level; }

  void set_sink(LogSink sink) {
    auto other = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    sink_.swap(other);  // The old one is destroyed after the lock is released.
  }

  void write(LogLevel level, std::string_view message) {
    const std::shared_ptr<const LogSink> sink = current_sink();
    if (!sink) {
      print(level, message);
      return;
    }
    try {
      (*sink)(level, message);  // Under no lock, since it may take the host's, or call Andon.
    } catch (const std::exception& error) {
      print(LogLevel::error, std::string("the log sink failed: ") + error.what());
    }
  }

 private:
  std::shared_ptr<const LogSink> current_sink() {
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    return sink_;
  }

  void print(LogLevel level, std::string_view message) {
    static_assert(static_cast<int>(LogLevel::error) == spdlog::level::err);
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    standard_error_.log(static_cast<spdlog::level::level_enum>(level), message);
  }

  Logger() {
    standard_error_.set_pattern("%n: %l: %v");
    standard_error_.set_level(spdlog::level::trace);

    const char* word = std::getenv("ANDON_LOG");
    if (word == nullptr || *word == '\0') return;
    if (const std::optional<LogLevel> level = parse_level(word)) {
      level_ = *level;
    } else {
      write(LogLevel::warn, std::string("ANDON_LOG is '") + word +
                                "', which is none of trace, debug, info, warn, error and off");
    }
  }

  std::atomic<LogLevel> level_ = LogLevel::warn;
  std::mutex mutex_;
  std::shared_ptr<const LogSink> sink_;
  spdlog::logger standard_error_{"andon", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

}  // namespace

void set_log_level(LogLevel level) { Logger::get().set_level(level); }
void set_log_sink(LogSink sink) { Logger::get().set_sink(std::move(sink)); }

bool support::log_enabled(LogLevel level) {
  return level != LogLevel::off && level >= Logger::get().level();
}

void support::log(LogLevel level, std::string_view message) {
  if (log_enabled(level)) Logger::get().write(level, message);
}

}  // namespace andon
