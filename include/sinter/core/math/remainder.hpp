#pragma once

// The exact remainder of two floats. Long division would take a step for each bit by which their exponents differ, so
// this squares its way up to that power of two instead, modulo the divisor.

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/exponential.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// x less the nearest multiple of a modulus of 24 bits. For whole numbers below 2^52, no step that matters rounds.
template <std::same_as<double> T>
SINTER_FN T residue(T x, T modulus, T reciprocal) {
  constexpr T shift = rounder<T, 0>;
  return x - ((x * reciprocal + shift) - shift) * modulus;
}

/// With the sign of a, as C's. Wide is a parameter so that only programs that call this compile it.
template <std::same_as<float> T, class Wide = double>
SINTER_FN T fmod(T a, T b) {
  // In units of the divisor's last bit, both are whole numbers, unless a is the smaller.
  const Wide one = 1;
  const Wide unit = from_bits<Wide>(to_bits<Wide>(abs(b)) & to_bits(infinity<Wide>())) * 0x1p-23;
  const Wide per_unit = from_bits<Wide>(2 * to_bits(one) - to_bits(unit));
  const Wide dividend = abs(a) * per_unit;
  const Wide modulus = abs(b) * per_unit;
  const Wide reciprocal = 1 / modulus;

  // The dividend is factor * (2^k)^8, with a whole factor below 2^32, and k at most 34.
  const std::uint64_t k = (to_bits(dividend * 0x1p-24 + 1) - to_bits(one)) >> (fraction_bits<Wide> + 3);
  const std::uint64_t k_in_exponent = k << fraction_bits<Wide>;
  const Wide factor = residue(from_bits<Wide>(to_bits(dividend) - 8 * k_in_exponent), modulus, reciprocal);
  const Wide root = residue(from_bits<Wide>(to_bits(one) + k_in_exponent), modulus, reciprocal);
  const Wide square = residue(root * root, modulus, reciprocal);
  const Wide fourth = residue(square * square, modulus, reciprocal);
  const Wide eighth = residue(fourth * fourth, modulus, reciprocal);

  const auto nearest = static_cast<T>(residue(factor * eighth, modulus, reciprocal) * unit);
  const T size = nearest + select(nearest < 0, abs(b), T(0));
  return select(abs(a) < abs(b), a, select(isfinite(a), flip_sign(size, a), quiet_nan<T>()));
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
