#pragma once

// Each of these writes e^x as 2^n * e^r, with n an integer and |r| <= ln(2) / 2.

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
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

template <class T>
SINTER_FN T exp_near_zero(T r) {
  return polynomial(r, T(1), T(1), exp_curvature(r));
}

// Only n is kept in range, not x. A larger x leaves a large r, which overflows as it should, and NaN passes through.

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

/// e^x for x <= 0, a degree lower. 2^n is applied as 2^(n + 64) and a factor in the coefficients, which gives
/// subnormals.
SINTER_FN float decay(float x) {
  constexpr float shift = rounder<float, exponent_bias<float> + 64>;
  constexpr float one = 0x1p-64F;
  const float rounded = x * log2_e<float> + shift;
  const float near_one = polynomial(remainder_of(x, rounded - shift), one, 0.9999997f * one, 0.49999148f * one,
                                    0.16667655f * one, 0.041898157f * one, 0.008289072f * one);
  return select(x < -104, 0.0F, near_one * power_of_two(rounded));
}
SINTER_FN double decay(double x) { return exp(x); }

/// e^x to 14 digits, where that is a normal number. It is quicker than exp, as it sums Taylor's series in two parts
/// that do not wait for each other.
SINTER_FN double moderate_exp(double x) {
  constexpr double shift = rounder<double, exponent_bias<double>>;
  const double rounded = x * log2_e<double> + shift;
  const double r = x - (rounded - shift) * 0.6931471805599453;
  const double even = polynomial(r * r, 1.0, 1.0 / 2, 1.0 / 24, 1.0 / 720, 1.0 / 40320, 1.0 / 3628800);
  const double odd = polynomial(r * r, 1.0, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880, 1.0 / 39916800);
  return (odd * r + even) * power_of_two(rounded);
}

/// Works on half of the result, since 2^n may overflow where the result does not.
template <class T>
SINTER_FN T expm1(T x) {
  constexpr T shift = rounder<T, exponent_bias<T> - 1>;
  const T rounded = at_most(x * log2_e<T> + shift, shift + (exponent_bias<T> + 1));
  const T half_scale = power_of_two(rounded);
  const T r = remainder_of(x, rounded - shift);
  const T half = half_scale * (exp_curvature(r) * (r * r) + r) + (half_scale - T(0.5));
  return select(abs(x) < T(0x1p-60), x, select(x < T(-40), T(-1), half + half));
}

/// 1 / (1 + e^-x), as 2^n / (2^n + e^-r). Both are scaled by 2^64, so that the division can give subnormals.
template <class T>
SINTER_FN T sigmoid(T x) {
  constexpr T shift = rounder<T, exponent_bias<T> + 64>;
  constexpr T one = 0x1p64;
  const T rounded = at_least(x * log2_e<T> + shift, rounder<T, 0>);
  const T scale = power_of_two(rounded);
  const T r = -remainder_of(x, rounded - shift);
  T sum;
  if constexpr (is_float<T>) {  // a degree lower than exp_near_zero, and with the scaling and the sum folded in
    sum = polynomial(r, scale + one, 0.9999997f * one, 0.49999148f * one, 0.16667655f * one, 0.041898157f * one,
                     0.008289072f * one);
  } else {
    sum = exp_near_zero(r) * one + scale;
  }
  return select(x > T(40), T(1), scale / sum);
}

/// (e^2x - 1) / (e^2x + 1).
SINTER_FN double tanh(double x) {
  const double grown = expm1(abs(x + x));
  return flip_sign(select(abs(x) > 20, 1.0, grown / (grown + 2)), x);
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
