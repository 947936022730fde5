// The process's worker threads. They spin briefly between jobs, then sleep.
#pragma once

#include <cstdint>

namespace andon::runtime {

/// Runs the tasks from `first` up to `end`, and throws nothing. No two calls that overlap in time
/// have the same `thread`, which counts from 0.
using TaskRunner = void (*)(const void* context, int thread, std::int64_t first, std::int64_t end);

/// Runs all of `tasks` on the caller's thread and up to `threads - 1` workers, which have the
/// default floating-point state. The caller never waits for a worker to wake or to come free: it
/// does the work that nobody else has begun.
void run_tasks(std::int64_t tasks, int threads, TaskRunner runner, const void* context);

template <typename Body>
void parallel_for(std::int64_t tasks, int threads, const Body& body) {
  if (threads <= 1) {
    body(0, 0, tasks);
    return;
  }
  const TaskRunner runner = [](const void* context, int thread, std::int64_t first,
                               std::int64_t end) {
    (*static_cast<const Body*>(context))(thread, first, end);
  };
  run_tasks(tasks, threads, runner, &body);
}

}  // namespace andon::runtime
