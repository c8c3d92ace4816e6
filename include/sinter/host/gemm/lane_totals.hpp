#pragma once

#include <utility>

#include "sinter/core/strict_float.hpp"
#include "sinter/host/vectors.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// Adds up the lanes of several vectors together, which takes three instructions for each.
template <class R, int Lanes>
struct LaneTotals {
  using Vector = typename Simd<R, Lanes>::Vector;
  /// The lanes in 16 bytes. Shuffles within those are the cheap ones.
  static constexpr int group = 16 / sizeof(R);

  /// Leaves the totals in order in the lanes of the first vectors. Count is a power of two.
  template <int Count>
  SINTER_HOST_FN static void add(Vector (&sums)[Count]) {
    add_lanes<Count, 1>(sums);
  }

 private:
  template <int Count, int Added>
  SINTER_HOST_FN static void add_lanes(Vector* sums) {
    constexpr std::make_integer_sequence<int, Lanes> lanes;
    constexpr int run = Added < group ? 1 : group;
    constexpr int span = Added < group ? group : Lanes;
    SINTER_UNROLL(8)
    for (int i = 0; i < (Count + 1) / 2; ++i) {
      const Vector& partner = sums[Count > 1 ? 2 * i + 1 : 0];
      Vector evens;
      Vector odds;
      take_alternate<span, run, 0>(evens, sums[2 * i], partner, lanes);
      take_alternate<span, run, 1>(odds, sums[2 * i], partner, lanes);
      sums[i] = evens + odds;
    }
    if constexpr (2 * Added < Lanes) add_lanes<(Count + 1) / 2, 2 * Added>(sums);
  }

  /// In each Span lanes, every other run of x and then every other run of y.
  template <int Span, int Run, int Parity, int... L>
  SINTER_HOST_FN static void take_alternate(Vector& taken, const Vector& x, const Vector& y,
                                            std::integer_sequence<int, L...> /*lanes*/) {
    shuffle<R, (L % Span / (Span / 2) * Lanes + L / Span * Span + (L % (Span / 2) / Run * 2 + Parity) * Run +
                L % Run)...>(taken, x, y);
  }
};

}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
