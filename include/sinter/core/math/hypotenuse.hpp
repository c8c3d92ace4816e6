#pragma once

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/library.hpp"
#include "sinter/core/math/polynomial.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math::branch_free {

/// Very long or short sides are scaled by a power of two, so that the square of the longer is a normal number.
template <class T>
SINTER_FN T hypot(T a, T b) {
  constexpr auto limit = static_cast<T>(is_float<T> ? 0x1p40 : 0x1p400);
  constexpr auto factor = static_cast<T>(is_float<T> ? 0x1p90 : 0x1p700);
  // A multiply-add rounds only one of the squares, so without an order hypot(a, b) could differ from hypot(b, a).
  const T longer = select(abs(a) > abs(b), abs(a), abs(b));
  const T shorter = select(abs(a) > abs(b), abs(b), abs(a));
  const T scale = select(longer > limit, 1 / factor, select(longer < 1 / limit, factor, T(1)));
  const T unscale = from_bits<T>(2 * to_bits(T(1)) - to_bits(scale));
  const T length = library::sqrt((longer * scale) * (longer * scale) + (shorter * scale) * (shorter * scale));
  return select(longer == infinity<T>(), longer, select(shorter == infinity<T>(), shorter, length * unscale));
}

}  // namespace sinter::detail::math::branch_free
SINTER_STRICT_FLOAT_END
