// The process's worker threads. They spin briefly between jobs, then sleep.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace andon::runtime {

/// Runs the tasks from `first` up to `end`, and throws nothing. No two calls that overlap in time
/// have the same `thread`, which counts from 0.
using TaskRunner = void (*)(const void* context, int thread, std::int64_t first, std::int64_t end);

/// Runs the tasks from 0 up to `tasks` on the caller's thread and up to `threads - 1` workers,
/// which have the default floating-point state. The caller never waits for a worker to wake: it
/// takes any tasks that nobody else has begun. The pool runs one job at a time, so if it is busy
/// the caller runs all the tasks itself.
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

/// Runs `job` in parallel for each number below `count`. If any jobs throw, the rest still run, and
/// then the exception of the lowest-numbered one is rethrown. An interrupt stops it from starting
/// any more jobs.
void run_jobs(std::size_t count, int threads, const std::function<void(std::size_t)>& job);

}  // namespace andon::runtime
