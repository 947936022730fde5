#include "runtime/cpu/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <thread>

#include "ir/float_state.hpp"
#include "ir/limits.hpp"

namespace andon::runtime {
namespace {

/// Long enough to bridge the small steps between two large ones, and a caller's own loop.
constexpr std::chrono::microseconds kSpin{200};
/// Each thread's share is taken in about this many pieces, so that an idle thread can help.
constexpr std::int64_t kPieces = 16;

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
    piece_ = std::max<std::int64_t>(tasks / threads_ / kPieces, 1);
    // A thread starts on the same part of each job, where its cache is likely to be warm.
    for (int thread = 0; thread < threads_; ++thread) {
      const auto start = [&](int index) {
        return tasks / threads_ * index + std::min<std::int64_t>(index, tasks % threads_);
      };
      seats_[thread].next.store(start(thread), std::memory_order_relaxed);
      seats_[thread].end = start(thread + 1);
    }
    for (int thread = 1; thread < threads_; ++thread) {
      std::atomic<State>& state = seats_[thread].state;
      if (state.exchange(kOffered) == kAsleep) state.notify_one();
    }
    work(0);
    for (int thread = 1; thread < threads_; ++thread) dismiss(seats_[thread].state);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  using State = int;  // What the kernel's futex waits on.
  static constexpr State kIdle = 0;
  static constexpr State kAsleep = 1;
  static constexpr State kOffered = 2;
  static constexpr State kWorking = 3;
  static constexpr State kAwaited = 4;  // Working, while the caller sleeps.

  struct alignas(64) Seat {
    std::atomic<State> state{kIdle};
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  /// Gives the threads that there are, the caller's included, up to `wanted`.
  int grow(int wanted) {
    wanted = std::min(wanted, ir::kMaxThreads);
    if (workers_ + 1 >= wanted) return wanted;
    // Workers inherit this mask, so the host's signals go to the host's threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; workers_ + 1 < wanted; ++workers_)
        std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      wanted = workers_ + 1;  // The system has no more to give, and fewer will do.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return wanted;
  }

  void serve(int thread) {
    pthread_setname_np(pthread_self(), "andon");
    const ir::DefaultFloatState float_state;
    std::atomic<State>& state = seats_[thread].state;
    while (true) {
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

  void work(int thread) {
    for (int turn = 0; turn < threads_; ++turn) {
      Seat& share = seats_[(thread + turn) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t first = share.next.fetch_add(piece_, std::memory_order_relaxed);
        if (first < share.end)
          runner_(context_, thread, first, std::min(first + piece_, share.end));
      }
    }
  }

  /// Takes the offer back from a worker that hasn't come, or waits for it to finish.
  static void dismiss(std::atomic<State>& state) {
    State expected = kOffered;
    if (state.compare_exchange_strong(expected, kIdle)) return;
    if (spin_until([&] { return state.load(std::memory_order_acquire) != kWorking; })) return;
    expected = kWorking;
    if (state.compare_exchange_strong(expected, kAwaited)) state.wait(kAwaited);
  }

  std::atomic<bool> busy_{false};
  int workers_ = 0;
  // The job, which belongs to whoever set `busy_`.
  TaskRunner runner_ = nullptr;
  const void* context_ = nullptr;
  int threads_ = 0;
  std::int64_t piece_ = 0;
  std::array<Seat, ir::kMaxThreads> seats_{};
};

/// It has no destructor to run, since its threads outlive every static object. A forked child has
/// none of them, and starts again in the same memory.
constinit Pool pool;
[[maybe_unused]] const int kRegistered =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&pool); });

}  // namespace

void run_tasks(std::int64_t tasks, int threads, TaskRunner runner, const void* context) {
  if (tasks <= 1 || !pool.try_run(tasks, threads, runner, context)) runner(context, 0, 0, tasks);
}

}  // namespace andon::runtime
