#pragma once

// An x86 processor can take a hundred times as long over a result that is too small to be a normal number. Work that
// makes many such results has them flushed to zero. Arm processors and GPUs need no such help.

namespace sinter::detail {

/// Gives the calling thread a floating-point mode for as long as it lives, and then the one that it had.
class FloatModeScope {
 public:
  static unsigned current() {
    unsigned mode = 0;
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
    asm volatile("stmxcsr %0" : "=m"(mode));
#endif
    return mode;
  }

  explicit FloatModeScope(unsigned mode) : FloatModeScope(current(), mode) {}
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
  ~FloatModeScope() {
    if (is_changed_) set(previous_);
  }

 protected:
  FloatModeScope(unsigned previous, unsigned mode) : previous_(previous), is_changed_(mode != previous) {
    if (is_changed_) set(mode);
  }

 private:
  static void set([[maybe_unused]] unsigned mode) {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
    asm volatile("ldmxcsr %0" : : "m"(mode) : "memory");
#endif
  }

  unsigned previous_;
  bool is_changed_;
};

/// Subnormal results become zero while it lives. Subnormal operands keep their values.
class FlushToZero : FloatModeScope {
 public:
  explicit FlushToZero(bool flushes = true) : FlushToZero(current(), flushes) {}

  static bool is_on() { return (current() & flush_bit) != 0; }

 private:
  static constexpr unsigned flush_bit = 1U << 15U;

  FlushToZero(unsigned previous, bool flushes) : FloatModeScope(previous, flushes ? previous | flush_bit : previous) {}
};

/// The same where that is known at compile time, and otherwise no code at all.
template <bool IsOn>
struct FlushToZeroIf {};
template <>
struct FlushToZeroIf<true> : FlushToZero {};

}  // namespace sinter::detail
