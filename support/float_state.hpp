#pragma once

#include <cstdint>

namespace andon::inline support {

/// While it lives, this thread rounds to nearest, keeps subnormals and never traps. Afterwards its
/// control bits and its exception flags are as they were.
class DefaultFloatState {
 public:
  DefaultFloatState(const DefaultFloatState&) = delete;
  DefaultFloatState& operator=(const DefaultFloatState&) = delete;

#if defined(__x86_64__)
  DefaultFloatState() : saved_(__builtin_ia32_stmxcsr()) {
    if ((saved_ & ~kFlags) != kDefault) __builtin_ia32_ldmxcsr(kDefault);
  }
  ~DefaultFloatState() {
    if (__builtin_ia32_stmxcsr() != saved_) __builtin_ia32_ldmxcsr(saved_);
  }

 private:
  static constexpr std::uint32_t kFlags = 0x3f;
  static constexpr std::uint32_t kDefault = 0x1f80;
  std::uint32_t saved_;
#elif defined(__aarch64__)
  DefaultFloatState() {
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control_), "=r"(flags_) : : "memory");
    if (control_ != 0) asm volatile("msr fpcr, xzr" : : : "memory");
  }
  ~DefaultFloatState() {
    if (control_ != 0) asm volatile("msr fpcr, %0" : : "r"(control_) : "memory");
    asm volatile("msr fpsr, %0" : : "r"(flags_) : "memory");
  }

 private:
  std::uint64_t control_ = 0;
  std::uint64_t flags_ = 0;
#else
#error "Andon runs on x86-64 and AArch64"
#endif
};

}  // namespace andon::inline support
