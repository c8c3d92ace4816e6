#pragma once

// The hyperbolic sine and cosine, and the inverses of those and of the hyperbolic tangent.

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/library.hpp"
#include "sinter/core/math/logarithm.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// (e^size + sign * e^-size) / 2. With size = n ln 2 + r, that is (2^n + sign / 2^n) cosh(r) + (2^n - sign / 2^n)
/// sinh(r), halved, which needs no division. It works on half of that again, since 2^n overflows before the result.
template <class T>
SINTER_FN T mean_of_exponentials(T size, T sign) {
  constexpr T surely_overflows = (exponent_bias<T> + T(2.25)) * ln2<T>;
  constexpr T shift = rounder<T, exponent_bias<T> - 2>;
  const T bounded = select(size > surely_overflows, surely_overflows, size);
  const T rounded = bounded * log2_e<T> + shift;
  const T r = remainder_of(bounded, rounded - shift);
  const T rising = power_of_two(rounded);
  // Beyond 2^64 the falling term no longer shows, and its exponent must not leave its range.
  const T falling = sign * from_bits<T>(2 * to_bits(T(0.25)) - to_bits(at_most(rising, T(0x1p64))));

  const T z = r * r;
  T even;
  T odd;
  if constexpr (is_float<T>) {
    even = polynomial(z, 1.0f / 2, 1.0f / 24, 1.0f / 720);
    odd = polynomial(z, 1.0f / 6, 1.0f / 120, 1.0f / 5040);
  } else {
    even = polynomial(z, 1.0 / 2, 1.0 / 24, 1.0 / 720, 1.0 / 40320, 1.0 / 3628800, 1.0 / 479001600);
    odd = polynomial(z, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880, 1.0 / 39916800, 1.0 / 6227020800);
  }
  const T of_cosh = rising + falling;
  const T of_sinh = rising - falling;
  const T half = of_cosh + (of_sinh * r + z * (of_cosh * even + of_sinh * r * odd));
  return half + half;
}

template <class T>
SINTER_FN T sinh(T x) {
  return select(abs(x) < T(0x1p-60), x, flip_sign(mean_of_exponentials(abs(x), T(-1)), x));
}

template <class T>
SINTER_FN T cosh(T x) {
  return mean_of_exponentials(abs(x), T(1));
}

/// log(size + sqrt(size^2 +- 1)), given by how much that argument exceeds 1. The square of a large size may overflow,
/// but there this is log(size) + ln 2 to the last digit.
template <class T>
SINTER_FN T hyperbolic_area(T size, T excess) {
  const bool is_large = size > T(0x1p60);
  return log1p(select(is_large, size, excess)) + select(is_large, ln2<T>, T(0));
}

template <class T>
SINTER_FN T asinh(T x) {
  const T z = x * x;
  return flip_sign(hyperbolic_area(abs(x), abs(x) + z / (1 + library::sqrt(1 + z))), x);
}

template <class T>
SINTER_FN T acosh(T x) {
  return select(x < 1, quiet_nan<T>(), hyperbolic_area(x, (x - 1) + library::sqrt((x - 1) * (x + 1))));
}

template <class T>
SINTER_FN T atanh(T x) {
  return flip_sign(T(0.5) * log1p(2 * abs(x) / (1 - abs(x))), x);
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
