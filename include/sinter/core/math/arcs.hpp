#pragma once

// The inverses of sine, cosine and tangent, of a float. Each finds a small angle, and adds it to some right angles.

#include <concepts>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/library.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// For a count from 0 to 2. What the nearest float to pi / 2 has too much is taken off first.
template <std::same_as<float> T>
SINTER_FN T plus_right_angles(T angle, T count) {
  return (angle - count * 4.371139e-08f) + count * 1.5707964f;
}

/// The arcsine of a size up to 1/2, and the arccosine of a larger one, which is 2 asin(sqrt((1 - size) / 2)).
template <std::same_as<float> T>
SINTER_FN T nearer_arc(T size) {
  const bool is_large = size > 0.5f;
  const T z = select(is_large, 0.5f - 0.5f * size, size * size);
  const T chord = select(is_large, 2 * library::sqrt(z), size);
  return polynomial(z, 0.16666754f, 0.07495253f, 0.045475904f, 0.02415289f, 0.042210333f) * (z * chord) + chord;
}

template <std::same_as<float> T>
SINTER_FN T asin(T x) {
  const T arc = nearer_arc(abs(x));
  return flip_sign(select(abs(x) > 0.5f, plus_right_angles(-arc, 1.0f), arc), x);
}

template <std::same_as<float> T>
SINTER_FN T acos(T x) {
  const T arc = flip_sign(nearer_arc(abs(x)), x);
  const bool is_large = abs(x) > 0.5f;
  return plus_right_angles(select(is_large, arc, -arc), select(is_large, select(x < 0, 2.0f, 0.0f), 1.0f));
}

/// For t from 0 to 1.
template <std::same_as<float> T>
SINTER_FN T atan_of_fraction(T t) {
  const T z = t * t;
  const T series = polynomial(z, -0.33333167f, 0.19994146f, -0.14214264f, 0.106791146f, -0.075808816f, 0.04355648f,
                              -0.016582673f, 0.0029748962f);
  return series * (z * t) + t;
}

template <std::same_as<float> T>
SINTER_FN T atan(T x) {
  const bool is_steep = abs(x) > 1;
  const T arc = atan_of_fraction(select(is_steep, 1 / abs(x), abs(x)));
  return flip_sign(select(is_steep, plus_right_angles(-arc, 1.0f), arc), x);
}

template <std::same_as<float> T>
SINTER_FN T atan2(T y, T x) {
  const bool is_steep = abs(y) > abs(x);
  const T ratio = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  // Two zeros lie on the axis, and two infinities on the diagonal.
  const T arc = flip_sign(atan_of_fraction(select(abs(y) == abs(x), select(x == 0, 0.0f, 1.0f), ratio)), x);
  const T of_axis = 1 - copysign(1.0f, x);
  return flip_sign(plus_right_angles(select(is_steep, -arc, arc), select(is_steep, 1.0f, of_axis)), y);
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
