#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "andon/inspect.hpp"

namespace andon::command {

/// Shows on the terminal what a long task is doing, and leaves no trace when it is destroyed. It
/// stays silent for a short task, and when standard error is not a terminal.
class StatusLine {
 public:
  explicit StatusLine(std::string stage);
  ~StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  void set(std::string_view stage, double done = 0);
  Progress progress();

 private:
  void redraw_until(const std::stop_token& stop);
  void erase();

  std::mutex mutex_;
  std::string stage_;
  double done_ = 0;
  bool shown_ = false;
  std::jthread thread_;
};

}  // namespace andon::command
