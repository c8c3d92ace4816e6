#pragma once

// Takes whole right angles off any float that is not negative. The exponent picks the bits of 1/pi that matter.

#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// Whole right angles, counted modulo 4, and a rest that is at most 1 from zero.
struct ReducedAngle {
  float rest;
  std::uint32_t quadrant;
};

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

/// For a GPU, which may be slow in double.
SINTER_FN ReducedAngle reduced_in_fixed_point(float angle) {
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

/// Of four values, the one for the angle's size. From 2^53 on, each 28 bits of 2/pi in turn add only whole turns.
template <class T>
SINTER_FN T by_size(float angle, T a, T b, T c, T d) {
  return select(angle < 0x1p81f, select(angle < 0x1p53f, a, b), select(angle < 0x1p109f, c, d));
}

/// For a CPU, whose vectors have no shifts by varying counts before AVX2. It multiplies the angle by four pieces of
/// 2/pi. They have 28 bits each, so the first two products are exact.
SINTER_FN ReducedAngle reduced_in_double(float angle) {
  const double first = by_size<std::int32_t>(angle, 0xa2f9836, 0xe4e4415, 0x29fc275, 0x7d1f534);
  const double second = by_size<std::int32_t>(angle, 0xe4e4415, 0x29fc275, 0x7d1f534, 0xddc0db6);
  const double third = by_size<std::int32_t>(angle, 0x29fc275, 0x7d1f534, 0xddc0db6, 0x295993c);
  const double fourth = by_size<std::int32_t>(angle, 0x7d1f534, 0xddc0db6, 0x295993c, 0x439041f);
  const double scaled = angle * by_size(angle, 1.0f, 0x1p-28f, 0x1p-56f, 0x1p-84f);
  const double head = scaled * 0x1p-28 * first;
  const double middle = scaled * 0x1p-56 * second;
  const double tail = scaled * 0x1p-84 * (third + fourth * 0x1p-28);

  constexpr double shift = rounder<double, 0>;
  const double within_turn = head - ((head + 4 * shift) - 4 * shift);
  const double nearest = (within_turn + (middle + tail)) + shift;
  const double fraction = ((within_turn - (nearest - shift)) + middle) + tail;
  return {static_cast<float>(fraction * 1.5707963267948966), static_cast<std::uint32_t>(to_bits(nearest))};
}

SINTER_FN ReducedAngle reduced(float angle) {
#if defined(__CUDA_ARCH__) || __FLT_EVAL_METHOD__ == 2  // The x87 does not round each operation to double.
  return reduced_in_fixed_point(angle);
#else
  return reduced_in_double(angle);
#endif
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
