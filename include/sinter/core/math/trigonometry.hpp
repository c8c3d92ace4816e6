#pragma once

// Sine, cosine and tangent of every float, by one path.

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/angle_reduction.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// The sine of r plus that many right angles, where r is at most 1 from zero.
SINTER_FN float sin_in_quadrant(float r, std::uint32_t quadrant) {
  const float z = r * r;
  const float sine = polynomial(z, -0.16666667f, 0.008333355f, -0.00019842651f, 2.728069e-06f) * (z * r) + r;
  const float cosine = polynomial(z, 1.0f, -0.49999997f, 0.041666407f, -0.0013881886f, 2.4056419e-05f);
  return flip_sign(select((quadrant & 1) == 0, sine, cosine), from_bits<float>(quadrant << 30));
}

/// The sine of |x| plus that many right angles.
SINTER_FN float shifted_sin(float x, std::uint32_t right_angles) {
  const ReducedAngle angle = reduced(abs(x));
  return select(isfinite(x), sin_in_quadrant(angle.rest, angle.quadrant + right_angles), quiet_nan<float>());
}

SINTER_FN float sin(float x) { return flip_sign(shifted_sin(x, 0), x); }
SINTER_FN float cos(float x) { return shifted_sin(x, 1); }

template <std::same_as<float> T>
SINTER_FN T tan(T x) {
  const ReducedAngle angle = reduced(abs(x));
  const T sine = sin_in_quadrant(angle.rest, 0);
  const T cosine = sin_in_quadrant(angle.rest, 1);
  const bool is_even = (angle.quadrant & 1) == 0;
  const T ratio = select(is_even, sine, -cosine) / select(is_even, cosine, sine);
  return select(isfinite(x), flip_sign(ratio, x), quiet_nan<T>());
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
