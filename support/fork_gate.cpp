#include "support/fork_gate.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace andon::inline support {
namespace {

struct Gate {
  std::atomic<int> holders{0};
  std::atomic<int> forks{0};
};
constinit Gate gate;
/// How many gates this thread holds. A nested gate must not wait for a pending fork, since that
/// fork is waiting for the outer gate.
thread_local int depth = 0;

void wait_for_zero(const std::atomic<int>& count) {
  while (count != 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

[[maybe_unused]] const int kRegistered = pthread_atfork(
    [] {
      ++gate.forks;
      wait_for_zero(gate.holders);
    },
    [] { --gate.forks; },
    [] {
      gate.holders = 0;
      gate.forks = 0;
    });

}  // namespace

ForkGate::ForkGate() {
  if (depth++ > 0) return;
  for (++gate.holders; gate.forks != 0; ++gate.holders) {
    --gate.holders;
    wait_for_zero(gate.forks);
  }
}

ForkGate::~ForkGate() {
  if (--depth == 0) --gate.holders;
}

}  // namespace andon::inline support
