#include "status_line.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "andon/log.hpp"

namespace andon::command {
namespace {

constexpr std::chrono::milliseconds kFirstDelay(300);
constexpr std::chrono::milliseconds kInterval(100);
constexpr std::size_t kBarWidth = 20;

bool on_terminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

StatusLine::StatusLine(std::string stage) : stage_(std::move(stage)) {
  if (!on_terminal()) return;
  set_log_sink([this](LogLevel level, std::string_view message) {
    const std::scoped_lock lock(mutex_);
    erase();
    std::fprintf(stderr, "andon: %s%s\n", level == LogLevel::warn ? "warning: " : "",
                 std::string(message).c_str());
  });
  thread_ = std::jthread([this](const std::stop_token& stop) { redraw_until(stop); });
}

StatusLine::~StatusLine() {
  if (!thread_.joinable()) return;
  set_log_sink({});
  thread_ = {};
  erase();
}

void StatusLine::set(std::string_view stage, double done) {
  const std::scoped_lock lock(mutex_);
  stage_ = stage;
  done_ = std::clamp(done, 0.0, 1.0);
}

Progress StatusLine::progress() {
  return [this](std::string_view stage, double done) { set(stage, done); };
}

void StatusLine::redraw_until(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex_);
  for (auto delay = kFirstDelay;; delay = kInterval) {
    if (sleeper.wait_for(lock, stop, delay, [&] { return stop.stop_requested(); })) return;
    std::string detail;
    if (done_ > 0) {
      detail.assign(static_cast<std::size_t>(done_ * kBarWidth), '#');
      detail.resize(kBarWidth, '.');
      detail = " [" + detail + "]";
    } else if (const std::int64_t built = statistics().kernels_compiled; built > 0) {
      detail = " (kernels built: " + std::to_string(built) + ")";
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::fprintf(stderr, "\r%5.1f s  %s%s\033[K", elapsed.count(), stage_.c_str(), detail.c_str());
    shown_ = true;
  }
}

void StatusLine::erase() {
  if (std::exchange(shown_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace andon::command
