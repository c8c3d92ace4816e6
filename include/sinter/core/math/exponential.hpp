#pragma once

// Each of these writes e^x as 2^n * e^r, with n an integer and |r| <= ln(2) / 2.

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/polynomial.hpp"

namespace sinter::detail::math::branch_free {

template <class T>
inline constexpr T log2_e = static_cast<T>(1.4426950408889634);

/// Adding this rounds a number to an integer n, and leaves n + Offset in the low bits of the sum.
template <class T, int Offset>
inline constexpr T rounder = T(1.5) * first_without_fraction<T> + Offset;

/// The power of two whose biased exponent is in the low bits of `rounded`.
template <class T>
SINTER_FN T power_of_two(T rounded) {
  return from_bits<T>(to_bits(rounded) << fraction_bits<T>);
}

/// x - n ln 2.
template <class T>
SINTER_FN T remainder_of(T x, T n) {
  const T rough = x - n * ln2_high<T>;
  return rough - n * ln2_low<T>;
}

/// (e^r - 1 - r) / r^2.
template <class T>
SINTER_FN T exp_curvature(T r) {
  if constexpr (is_float<T>) {
    return polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870671f);
  } else {
    return polynomial(r, 0.5, 0.16666666666666677, 0.04166666666666665, 0.008333333333321464, 0.0013888888888899875,
                      0.0001984126988648126, 2.4801587285344964e-05, 2.7557243895544373e-06, 2.755731282855888e-07,
                      2.510913566134328e-08, 2.090152533319783e-09);
  }
}

/// e^r. It is positive for every r, and grows without bound on both sides.
template <class T>
SINTER_FN T exp_near_zero(T r) {
  return polynomial(r, T(1), T(1), exp_curvature(r));
}

template <class T>
SINTER_FN T expm1_near_zero(T r) {
  return exp_curvature(r) * (r * r) + r;
}

/// Only n is capped, not x: a larger x leaves a large r, which overflows as it should, and NaN passes through.
template <class T>
SINTER_FN T exp(T x) {
  constexpr T shift = rounder<T, 2 * exponent_bias<T>>;
  const T rounded = at_most(x * log2_e<T> + shift, shift + (exponent_bias<T> + 1));
  const T near_one = exp_near_zero(remainder_of(x, rounded - shift));
  // 2^n may be out of range where the result is not, so apply it as 2^floor(n / 2) and 2^ceil(n / 2).
  const Bits<T> half = to_bits(rounded) << (fraction_bits<T> - 1);
  const Bits<T> lower = half & to_bits(infinity<T>());
  const T result = near_one * from_bits<T>(lower) * from_bits<T>(half + half - lower);
  return select(x < T(is_float<T> ? -104 : -746), T(0), result);
}

template <class T>
SINTER_FN T expm1(T x) {
  constexpr T shift = rounder<T, exponent_bias<T> - 1>;
  const T rounded = at_most(x * log2_e<T> + shift, shift + (exponent_bias<T> + 1));
  const T half_scale = power_of_two(rounded);
  const T half = half_scale * expm1_near_zero(remainder_of(x, rounded - shift)) + (half_scale - T(0.5));
  return select(abs(x) < T(0x1p-60), x, select(x < T(-40), T(-1), half + half));
}

/// 1 / (1 + e^-x), as 2^n / (2^n + e^-r). Both are scaled by 2^64, so that the division can give subnormals.
template <class T>
SINTER_FN T sigmoid(T x) {
  constexpr T shift = rounder<T, exponent_bias<T> + 64>;
  const T rounded = at_least(x * log2_e<T> + shift, rounder<T, 0>);
  const T scale = power_of_two(rounded);
  const T result = scale / (exp_near_zero(-remainder_of(x, rounded - shift)) * T(0x1p64) + scale);
  return select(x > T(40), T(1), result);
}

/// (e^2x - 1) / (e^2x + 1).
template <class T>
SINTER_FN T tanh(T x) {
  constexpr T shift = rounder<T, exponent_bias<T>>;
  const T twice = abs(x + x);
  const T rounded = twice * log2_e<T> + shift;
  const T scale = power_of_two(rounded);
  // Where n is large enough for its product with ln 2 to be rounded, the result is too near 1 to notice.
  const T r = twice - (rounded - shift) * static_cast<T>(0.6931471805599453);
  const T grown = scale * expm1_near_zero(r) + (scale - 1);
  return flip_sign(select(twice > T(40), T(1), grown / (grown + 2)), x);
}

SINTER_FN float tanh2(float x) {
  const float a = abs(x);
  const float z = x * x;
  const float above = a * polynomial(z, 1.0f, 0.13383976f, 0.0034989633f, 2.065984e-05f, 1.3416893e-08f);
  const float below = polynomial(z, 1.0f, 0.46717298f, 0.025890151f, 0.0003290943f, 7.80369e-07f);
  return flip_sign(select(a > 9.0f, 1.0f, above / at_least(above, below)), x);
}

}  // namespace sinter::detail::math::branch_free
