#pragma once

// Sine, cosine and tangent of every float by one path: the angle is reduced in fixed point, with as many bits of 1/pi
// as it needs.

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// The 32 bits that start `offset` bits into two words.
SINTER_FN std::uint32_t bits_at(std::uint32_t first, std::uint32_t second, std::uint32_t offset) {
  return (first << offset) | ((second >> 1) >> (31 - offset));
}

/// Word `index` of four, where `index` counts in steps of 32. A table would be a gather, or local memory on a GPU.
SINTER_FN std::uint32_t word_at(std::uint32_t index, std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                std::uint32_t d) {
  const bool even = (index & 32) == 0;
  return select((index & 64) == 0, select(even, a, b), select(even, c, d));
}

/// The fraction of a turn that an angle of at least 1 leaves, in units of 2^-64. Of the bits of 1 / (2 pi), those
/// before the 96 that the exponent picks add whole turns, and those after add nothing that shows.
SINTER_FN std::uint64_t turn_fraction(float angle) {
  const std::uint32_t exponent = (to_bits(angle) >> 23) - 127;
  const std::uint32_t significand = (to_bits(angle) & 0x7fffff) | 0x800000;
  const std::uint32_t a = word_at(exponent, 0x00000051, 0x7cc1b727, 0x220a94fe, 0x13abe8fa);
  const std::uint32_t b = word_at(exponent, 0x7cc1b727, 0x220a94fe, 0x13abe8fa, 0x9a6ee06d);
  const std::uint32_t c = word_at(exponent, 0x220a94fe, 0x13abe8fa, 0x9a6ee06d, 0xb14acc9e);
  const std::uint32_t d = word_at(exponent, 0x13abe8fa, 0x9a6ee06d, 0xb14acc9e, 0x21c820ff);
  const std::uint32_t offset = exponent & 31;
  const std::uint32_t high = significand * bits_at(a, b, offset);
  const std::uint64_t middle = std::uint64_t{significand} * bits_at(b, c, offset);
  const std::uint64_t low = std::uint64_t{significand} * bits_at(c, d, offset);
  return (std::uint64_t{high} << 32) + middle + (low >> 32);
}

/// The sine of r plus that many right angles, where r is at most 1 from zero.
SINTER_FN float sin_in_quadrant(float r, std::uint32_t quadrant) {
  const float z = r * r;
  const float sine = polynomial(z, -0.16666667f, 0.008333355f, -0.00019842651f, 2.728069e-06f) * (z * r) + r;
  const float cosine = polynomial(z, 1.0f, -0.49999997f, 0.041666407f, -0.0013881886f, 2.4056419e-05f);
  return flip_sign(select((quadrant & 1) == 0, sine, cosine), from_bits<float>(quadrant << 30));
}

/// Whole right angles, counted modulo 4, and a rest that is at most 1 from zero.
struct ReducedAngle {
  float rest;
  std::uint32_t quadrant;
};

/// For an angle that is not negative.
SINTER_FN ReducedAngle reduced(float angle) {
  const std::uint64_t turn = turn_fraction(angle);
  const auto top = static_cast<std::uint32_t>(turn >> 31);
  const auto bottom = static_cast<std::int32_t>(turn & 0x7fffffff);

  // The signed distance to the nearest right angle, in 2^-31 of one, as a float and what that float leaves out.
  const std::int32_t distance = static_cast<std::int32_t>(top << 1) >> 1;
  const auto head = static_cast<float>(distance);
  const float tail =
      static_cast<float>(bottom) * 0x1p-31f + static_cast<float>(distance - static_cast<std::int32_t>(head));
  constexpr float unit_high = 1.5707964f * 0x1p-31f;
  constexpr float unit_low = -4.371139e-08f * 0x1p-31f;
  const float correction = head * unit_low + tail * unit_high;
  const bool small = angle < 1;
  return {select(small, angle, head * unit_high + correction),
          select(small, 0u, (static_cast<std::uint32_t>(turn >> 32) + (1u << 29)) >> 30)};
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
