#pragma once

// S-shaped functions of a float. Each is x P(x^2) / Q(x^2) until it is flat, which needs no reduction of x.

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// x * p / q, which rounding cannot carry past 1 or -1, and exactly those beyond `flat_from`.
SINTER_FN float saturating_ratio(float x, float p, float q, float flat_from) {
  const float above = abs(x) * p;
  return flip_sign(select(abs(x) > flat_from, 1.0f, above / at_least(above, q)), x);
}

SINTER_FN float tanh(float x) {
  const float z = x * x;
  const float p = polynomial(z, 1.0f, 0.13383976f, 0.0034989633f, 2.065984e-05f, 1.3416893e-08f);
  const float q = polynomial(z, 1.0f, 0.46717298f, 0.025890151f, 0.0003290943f, 7.80369e-07f);
  return saturating_ratio(x, p, q, 9.0f);
}

SINTER_FN float erf(float x) {
  const float z = x * x;
  const float p = polynomial(z, 1.1283791f, 0.19921228f, 0.05380671f, 0.004112479f, 0.00028733892f, 1.9135518e-06f);
  const float q = polynomial(z, 1.0f, 0.5098791f, 0.1176517f, 0.015670191f, 0.0012365434f, 3.6802398e-05f);
  return saturating_ratio(x, p, q, 3.92f);
}

SINTER_FN float normal_cdf(float x) {
  const float z = x * x;
  const float p =
      polynomial(z, 0.39894226f, 0.034974836f, 0.004744965f, 0.00017978161f, 6.3788084e-06f, 2.1593152e-08f);
  const float q = polynomial(z, 1.0f, 0.2543349f, 0.029284662f, 0.0019476666f, 7.6876975e-05f, 1.1655551e-06f);
  return select(z > 30, select(x > 0, 1.0f, 0.0f), at_least(p / q * x + 0.5f, 0.0f));
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
