#pragma once

// Each of these writes its argument as 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.

#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// The n of a positive normal number, left where the exponent's bits are.
template <class T>
SINTER_FN Bits<T> exponent_field(T x) {
  return (to_bits(x) - to_bits(static_cast<T>(0.7071067811865476))) & to_bits(lowest<T>());
}

template <class T>
SINTER_FN T exponent_value(Bits<T> field) {
  const auto top = static_cast<std::int32_t>(field >> (8 * sizeof(T) - 32));
  return static_cast<T>(top >> (fraction_bits<T> % 32));
}

/// ln(1 + f), by the series of 2 atanh(s) with s = f / (2 + f). Its first term 2s equals f - sf, in which the larger
/// part is exact.
template <class T>
SINTER_FN T log_near_one(T f) {
  const T s = f / (f + 2);
  const T z = s * s;
  T series;
  if constexpr (is_float<T>) {
    series = polynomial(z, 0.66666776f, 0.39977583f, 0.29870808f);
  } else {
    series = polynomial(z, 0.6666666666666734, 0.39999999999416636, 0.2857142874203761, 0.22222198603263973,
                        0.18183562982250379, 0.1531408062389217, 0.1479568349964743);
  }
  return f - s * (f - z * series);
}

/// The n that gives log(x) its special values: infinite for zero and infinity, and NaN for negative numbers and NaN.
template <class T>
SINTER_FN T with_special_values(T n, T x) {
  return select(x > 0, select(x < infinity<T>(), n, x), select(x == 0, lowest<T>(), quiet_nan<T>()));
}

template <class T>
struct LogParts {
  T n;
  T of_rest;
};

/// n, with the special values, and ln(1 + f).
template <class T>
SINTER_FN LogParts<T> log_parts(T x) {
  const bool subnormal = x < least_normal<T>;
  const T normal = x * select(subnormal, T(0x1p64), T(1));
  const Bits<T> field = exponent_field(normal);
  const T n = exponent_value<T>(field) - select(subnormal, T(64), T(0));
  return {with_special_values(n, x), log_near_one(from_bits<T>(to_bits(normal) - field) - 1)};
}

template <class T>
SINTER_FN T log(T x) {
  const LogParts<T> parts = log_parts(x);
  return parts.n * ln2<T> + parts.of_rest;
}

template <class T>
SINTER_FN T log2(T x) {
  const LogParts<T> parts = log_parts(x);
  return parts.of_rest * log2_e<T> + parts.n;
}

/// log10(2) comes in two parts, of which the first gives an exact product. So a power of ten has a whole logarithm.
template <class T>
SINTER_FN T log10(T x) {
  constexpr auto log10_e = static_cast<T>(0.4342944819032518);
  const LogParts<T> parts = log_parts(x);
  return parts.n * T(0x1.344p-2) + (parts.of_rest * log10_e + parts.n * static_cast<T>(4.605038981195214e-06));
}

/// 1 + x only chooses n. Then f = x / 2^n + (1 / 2^n - 1), which keeps the bits of x that the sum lost.
template <class T>
SINTER_FN T log1p(T x) {
  const T sum = x + 1;
  const Bits<T> field = exponent_field(sum);
  const T four_over_scale = from_bits<T>(to_bits(T(4)) - field);  // 1 / 2^n itself may be out of range
  const T f = from_bits<T>(to_bits(x) - field) + (four_over_scale * T(0.25) - 1);
  const T n = with_special_values(exponent_value<T>(field), sum);
  return select(x == 0, x, n * ln2<T> + log_near_one(select(sum > 0, f, T(0))));
}

/// x to the power of y, given that of |x| where neither is a special case.
SINTER_FN float power_from_magnitude(float x, float y, float magnitude) {
  const float of_positive = select(abs(x) == 1, select(isnan(y), y, 1.0f), magnitude);
  const float for_whole_y = flip_sign(of_positive, select(floor(y * 0.5f) == y * 0.5f, 0.0f, x));
  const float for_other_y = select(select(isfinite(x), x, 0.0f) < 0, quiet_nan<float>(), of_positive);
  return select(x == 1, 1.0f, select(y == 0, 1.0f, select(floor(y) == y, for_whole_y, for_other_y)));
}

/// The error of the logarithm is multiplied by y, so this works in double.
SINTER_FN float pow(float x, float y) {
  return power_from_magnitude(x, y, static_cast<float>(exp(static_cast<double>(y) * log(static_cast<double>(abs(x))))));
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
