#include "runtime/cpu/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "runtime/cpu/affinity.hpp"
#include "support/float_state.hpp"
#include "support/interrupt.hpp"
#include "support/limits.hpp"

namespace andon::runtime {
namespace {

/// How long an idle worker spins before it sleeps: long enough to stay awake through the small
/// kernels between two large ones, and from one call to the next in a caller's loop.
constexpr std::chrono::microseconds kSpin{200};
/// Each thread takes its share of the tasks in about this many chunks, so that others can steal
/// some.
constexpr std::int64_t kChunks = 16;
/// A worker that shares a core tries to leave it at most this often, since there may be no other.
constexpr std::chrono::milliseconds kBetweenMoves{2};

/// Spins until `done`, or until that has gone on for too long.
template <typename Condition>
bool spin_until(const Condition& done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  for (int round = 1; !done(); ++round) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
    if (round % 64 == 0 && std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

class Pool {
 public:
  bool try_run(std::int64_t tasks, int threads, TaskRunner runner, const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    runner_ = runner;
    context_ = context;
    threads_ = grow(threads);
    note_core(0);
    chunk_ = std::max<std::int64_t>(tasks / threads_ / kChunks, 1);
    // A thread starts on the same part of each job, where its cache is likely to be warm.
    for (int thread = 0; thread < threads_; ++thread) {
      const auto start = [&](int index) {
        return tasks / threads_ * index + std::min<std::int64_t>(index, tasks % threads_);
      };
      workers_[thread].next.store(start(thread), std::memory_order_relaxed);
      workers_[thread].end = start(thread + 1);
    }
    for (int thread = 1; thread < threads_; ++thread) {
      std::atomic<State>& state = workers_[thread].state;
      if (state.exchange(kOffered) == kAsleep) state.notify_one();
    }
    work(0);
    for (int thread = 1; thread < threads_; ++thread) join(workers_[thread].state);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  using State = int;  // An int, since that is what a Linux futex waits on.
  static constexpr State kIdle = 0;
  static constexpr State kAsleep = 1;
  static constexpr State kOffered = 2;
  static constexpr State kWorking = 3;
  static constexpr State kAwaited = 4;  // Still working, and the caller sleeps until it is done.

  struct alignas(64) Worker {
    std::atomic<State> state{kIdle};
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  /// Starts workers until `wanted` threads exist, the caller's included. Returns how many do.
  int grow(int wanted) {
    wanted = std::min(wanted, kMaxThreads);
    if (started_ + 1 >= wanted) return wanted;
    // Workers inherit this mask, so the host's signals go to the host's threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      // A worker would inherit the affinity of this thread, which may be bound to one core.
      const std::optional<cpu_set_t> cores = process_cores();
      for (; started_ + 1 < wanted; ++started_) {
        std::thread worker(&Pool::serve, this, started_ + 1);
        if (cores) pthread_setaffinity_np(worker.native_handle(), sizeof *cores, &*cores);
        worker.detach();
      }
    } catch (const std::exception&) {
      wanted = started_ + 1;  // The system refuses more threads, so run with fewer.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return wanted;
  }

  void serve(int thread) {
    pthread_setname_np(pthread_self(), "andon");
    const DefaultFloatState float_state;
    std::atomic<State>& state = workers_[thread].state;
    std::chrono::steady_clock::time_point last_move;
    while (true) {
      keep_apart(thread, last_move);
      State expected = kOffered;
      if (!spin_until([&] { return state.load(std::memory_order_relaxed) == kOffered; })) {
        expected = kIdle;
        if (state.compare_exchange_strong(expected, kAsleep)) state.wait(kAsleep);
      } else if (state.compare_exchange_strong(expected, kWorking)) {
        work(thread);
        if (state.exchange(kIdle) == kAwaited) state.notify_all();
      }
    }
  }

  int note_core(int thread) {
    const int core = sched_getcpu();
    // It seldom changes, so all threads can keep this cache line.
    if (cores_[thread].load(std::memory_order_relaxed) != core) {
      cores_[thread].store(core, std::memory_order_relaxed);
    }
    return core;
  }

  /// Linux may wake a worker on the core of the thread that woke it, above all in a virtual
  /// machine, and leave both there for a second while other cores idle. So a worker that finds
  /// itself on the core of an earlier thread moves away.
  void keep_apart(int thread, std::chrono::steady_clock::time_point& last_move) {
    const int core = note_core(thread);
    const auto earlier = std::span(cores_).first(thread);
    const auto is_here = [&](const std::atomic<int>& other) {
      return other.load(std::memory_order_relaxed) == core;
    };
    if (core < 0 || std::ranges::none_of(earlier, is_here)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_move < kBetweenMoves) return;
    last_move = now;
    cpu_set_t taken{};
    for (const std::atomic<int>& other : earlier)
      CPU_SET(other.load(std::memory_order_relaxed), &taken);
    move_to_another_core(taken);
    note_core(thread);
  }

  void work(int thread) {
    for (int turn = 0; turn < threads_; ++turn) {
      Worker& share = workers_[(thread + turn) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t first = share.next.fetch_add(chunk_, std::memory_order_relaxed);
        if (first < share.end)
          runner_(context_, thread, first, std::min(first + chunk_, share.end));
      }
    }
  }

  /// Withdraws the job from a worker that has not started on it, or else waits for it to finish.
  static void join(std::atomic<State>& state) {
    State expected = kOffered;
    if (state.compare_exchange_strong(expected, kIdle)) return;
    if (spin_until([&] { return state.load(std::memory_order_acquire) != kWorking; })) return;
    expected = kWorking;
    if (state.compare_exchange_strong(expected, kAwaited)) state.wait(kAwaited);
  }

  std::atomic<bool> busy_{false};
  int started_ = 0;
  // The job, which belongs to whoever set `busy_`.
  TaskRunner runner_ = nullptr;
  const void* context_ = nullptr;
  int threads_ = 0;
  std::int64_t chunk_ = 0;
  std::array<Worker, kMaxThreads> workers_{};
  alignas(64) std::array<std::atomic<int>, kMaxThreads> cores_{};  // Where each thread last ran.
};

/// The pool has no destructor, since its threads outlive every static object. A forked child
/// inherits none of those threads, so it constructs a new pool in the same memory.
constinit Pool pool;
[[maybe_unused]] const int kRegistered =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&pool); });

}  // namespace

void run_tasks(std::int64_t tasks, int threads, TaskRunner runner, const void* context) {
  if (tasks <= 1 || !pool.try_run(tasks, threads, runner, context)) runner(context, 0, 0, tasks);
}

void run_jobs(std::size_t count, int threads, const std::function<void(std::size_t)>& job) {
  check_interrupt();  // The other threads may take every job.
  std::vector<std::exception_ptr> errors(count);
  std::exception_ptr interruption;  // Only the caller's thread can be interrupted.
  std::atomic<bool> interrupted{false};
  const auto attempt = [&](std::int64_t number) {
    bool started = false;
    try {
      check_interrupt();
      started = true;
      job(number);
    } catch (...) {
      (started ? errors[number] : interruption) = std::current_exception();
      if (!started) interrupted = true;
    }
  };
  parallel_for(static_cast<std::int64_t>(count), threads,
               [&](int, std::int64_t first, std::int64_t end) {
                 for (std::int64_t i = first; i < end && !interrupted; ++i) attempt(i);
               });
  if (interruption) std::rethrow_exception(interruption);
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace andon::runtime
