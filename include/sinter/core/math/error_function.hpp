#pragma once

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/polynomial.hpp"

namespace sinter::detail::math::branch_free {

/// An odd rational function, which rounding cannot lift above 1.
SINTER_FN float erf(float x) {
  const float z = x * x;
  const float above =
      abs(x) * polynomial(z, 1.1283791f, 0.19921228f, 0.05380671f, 0.004112479f, 0.00028733892f, 1.9135518e-06f);
  const float below = polynomial(z, 1.0f, 0.5098791f, 0.1176517f, 0.015670191f, 0.0012365434f, 3.6802398e-05f);
  return flip_sign(select(abs(x) > 3.92f, 1.0f, above / at_least(above, below)), x);
}

/// The area under the normal density up to x; any number for NaN. The area beyond a is 2^(a P(a) - 1), so that its
/// error shrinks with it, where that of (1 + erf) / 2 would not.
SINTER_FN float normal_cdf(float x) {
  constexpr float shift = rounder<float, exponent_bias<float> - 1>;
  const float a = at_most(abs(x), 10.165f);  // where the power of two below becomes zero
  const float slope = polynomial(a, -1.1511064f, -0.45919603f, -0.052538335f, 0.0071305847f, -0.00019242881f,
                                 -0.0001617366f, 3.396012e-05f, -2.3623113e-06f);
  const float rounded = a * slope + shift;
  const float r = a * slope - (rounded - shift);
  const float tail =
      polynomial(r, 1.0f, 0.693147f, 0.24022245f, 0.055507064f, 0.00967136f, 0.0013271541f) * power_of_two(rounded);
  return select(x < 0, tail, 1 - tail);
}

}  // namespace sinter::detail::math::branch_free
