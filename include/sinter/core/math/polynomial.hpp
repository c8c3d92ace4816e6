#pragma once

// What our approximations are built from. They have no branches, so that loops over them vectorise, and they are right
// with or without fused multiply-add. tests/reference/coefficients.py derives their coefficients.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/basic.hpp"
#include "sinter/core/math/bits.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

template <class T>
inline constexpr bool is_float = std::is_same_v<T, float>;
template <class T>
inline constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr int exponent_bias = std::numeric_limits<T>::max_exponent - 1;
template <class T>
inline constexpr T least_normal = std::numeric_limits<T>::min();

/// From here on, every T is an integer.
template <class T>
inline constexpr T first_without_fraction = static_cast<T>(Bits<T>{1} << fraction_bits<T>);

template <class T>
inline constexpr T ln2 = static_cast<T>(0.6931471805599453);

/// ln 2 in two parts. The first is so short that its product with any exponent is exact.
template <class T>
inline constexpr T ln2_high = static_cast<T>(is_float<T> ? 0x1.62e4p-1 : 0x1.62e42feep-1);
template <class T>
inline constexpr T ln2_low = static_cast<T>(is_float<T> ? 1.4286068e-06 : 1.9082149292705877e-10);

/// first + x * (second + x * ...).
template <class T, class... Rest>
SINTER_FN T polynomial([[maybe_unused]] T x, T first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

/// The smaller of x and a positive limit; either of them for NaN. Floats are compared as integers, because only that
/// reliably gives one instruction.
template <class T>
SINTER_FN T at_most(T x, T limit) {
  if constexpr (is_float<T>) {
    const auto a = static_cast<std::int32_t>(to_bits(x));
    const auto b = static_cast<std::int32_t>(to_bits(limit));
    const std::int32_t smaller = a < b ? a : b;
    return from_bits<float>(smaller);
  } else {
    return select(x > limit, limit, x);
  }
}

/// The larger of x and a limit that is not negative; either of them for NaN.
template <class T>
SINTER_FN T at_least(T x, T limit) {
  if constexpr (is_float<T>) {
    const auto a = static_cast<std::int32_t>(to_bits(x));
    const auto b = static_cast<std::int32_t>(to_bits(limit));
    const std::int32_t larger = a > b ? a : b;
    return from_bits<float>(larger);
  } else {
    return select(x < limit, limit, x);
  }
}

template <class T>
SINTER_FN T floor(T x) {
  const T nearest = flip_sign((abs(x) + first_without_fraction<T>)-first_without_fraction<T>, x);
  return select(abs(x) < first_without_fraction<T>, nearest - select(nearest > x, T(1), T(0)), x);
}

/// The nearest whole number, and of two the even one.
template <class T>
SINTER_FN T rint(T x) {
  constexpr T shift = first_without_fraction<T>;
  return select(abs(x) < shift, flip_sign((abs(x) + shift) - shift, x), x);
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
