#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace andon::runtime {

/// Objects that calls reuse, while no call is using them. It takes no lock, so a fork can't leave
/// one held. A thread that is alone always gets back the object that it last gave.
template <typename T>
class IdlePool {
 public:
  IdlePool() = default;
  IdlePool(const IdlePool&) = delete;
  IdlePool& operator=(const IdlePool&) = delete;
  ~IdlePool() {
    for (std::atomic<T*>& slot : idle_) delete slot.load();
  }

  /// Null if none is idle.
  std::unique_ptr<T> take() {
    for (std::atomic<T*>& slot : idle_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* taken = slot.exchange(nullptr, std::memory_order_acquire)) {
        return std::unique_ptr<T>(taken);
      }
    }
    return nullptr;
  }

  /// The object is freed if the pool is full.
  void give(std::unique_ptr<T> object) {
    for (std::atomic<T*>& slot : idle_) {
      T* empty = nullptr;
      if (slot.compare_exchange_strong(empty, object.get(), std::memory_order_release)) {
        static_cast<void>(object.release());  // NOLINT(*-unused-return-value): the slot owns it.
        return;
      }
    }
  }

 private:
  std::array<std::atomic<T*>, 256> idle_{};
};

}  // namespace andon::runtime
