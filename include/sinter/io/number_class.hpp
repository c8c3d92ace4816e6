#pragma once

// Tells NaN and infinity from other numbers, also under -ffast-math.

#include <cstdint>

namespace sinter::detail {

/// The class of a double, read from its bits.
class NumberClass {
 public:
  /// A compiler that assumes finite numbers removes even a test of their bits, unless those come from a volatile.
  explicit NumberClass(const double& number) {
    const volatile std::uint64_t hidden = __builtin_bit_cast(std::uint64_t, number);
    bits_ = hidden;
  }

  bool is_finite() const { return magnitude() < infinity_bits; }
  bool is_nan() const { return magnitude() > infinity_bits; }
  bool has_minus_sign() const { return bits_ != magnitude(); }

 private:
  static constexpr std::uint64_t infinity_bits = 0x7FF0'0000'0000'0000;

  std::uint64_t magnitude() const { return bits_ << 1U >> 1U; }

  std::uint64_t bits_;
};

}  // namespace sinter::detail
