#pragma once

#include <cstdint>
#include <utility>

#include "sinter/host/convolution/correlation.hpp"
#include "sinter/host/strided_copy.hpp"

// Copies of many short rows, for which a call of `copy_grid` for each channel would cost more than its work.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution {

/// From [images, channels, rows, columns] under any strides, into packed rows under the three `pitches`.
template <class R>
struct RowCopy {
  Strided<R> from;
  Index sizes[4];
  R* to;
  Index pitches[3];
};

inline namespace SINTER_HOST_LOOPS {

/// Lane i of the result is lane `Choice::source(i)` of x and y, laid end to end.
template <class Choice, class Vector, int... Lane>
SINTER_HOST_FN void shuffle(Vector& result, const Vector& x, const Vector& y,
                            std::integer_sequence<int, Lane...> /*lanes*/) {
  host::shuffle<std::remove_cvref_t<decltype(x[0])>, Choice::source(Lane)...>(result, x, y);
}

/// The second vector begins one early, so as not to read past the last even element.
template <int Lanes>
struct EvenLanes {
  static constexpr int source(int lane) { return 2 * lane + 2 * lane / Lanes; }
};

/// Loads elements that lie Step apart, which is 1 or 2.
template <int Step, int Lanes, class R>
SINTER_HOST_FN void load_every(typename Simd<R, Lanes>::Vector& value, const R* from) {
  Simd<R, Lanes>::load(value, from);
  if constexpr (Step == 2) {
    typename Simd<R, Lanes>::Vector second;
    Simd<R, Lanes>::load(second, from + Lanes - 1);
    shuffle<EvenLanes<Lanes>>(value, value, second, std::make_integer_sequence<int, Lanes>{});
  }
}

template <class R>
struct CopyRows {
  static constexpr int lanes = 32 / sizeof(R);

  SINTER_HOST_FN static void run(const RowCopy<R>* copy) {
    const Index columns = copy->sizes[3];
    const Index step = copy->from.strides[3];
    if (step == 1 && columns >= lanes) return copy_all<lanes, 1>(*copy);
    if (step == 1 && columns >= lanes / 2) return copy_all<lanes / 2, 1>(*copy);
    if (step == 2 && columns >= lanes) return copy_all<lanes, 2>(*copy);
    if (step == 2 && columns >= lanes / 2) return copy_all<lanes / 2, 2>(*copy);
    copy_all<1, 1>(*copy);
  }

 private:
  /// The last vector of a ragged row overlaps the one before.
  template <int Lanes, int Step>
  SINTER_HOST_FN static void copy_all(const RowCopy<R> copy) {
    const Index step = Lanes == 1 ? copy.from.strides[3] : Step;
    const Index last = copy.sizes[3] - Lanes;
    for (Index image = 0; image < copy.sizes[0]; ++image) {
      for (Index channel = 0; channel < copy.sizes[1]; ++channel) {
        const R* from = copy.from.from(image, channel, 0, 0);
        R* to = copy.to + image * copy.pitches[0] + channel * copy.pitches[1];
        for (Index row = 0; row < copy.sizes[2]; ++row, from += copy.from.strides[2], to += copy.pitches[2]) {
          for (Index column = 0; column < last; column += Lanes) move<Lanes, Step>(from + column * step, to + column);
          move<Lanes, Step>(from + last * step, to + last);
        }
      }
    }
  }

  template <int Lanes, int Step>
  SINTER_HOST_FN static void move(const R* from, R* to) {
    typename Simd<R, Lanes>::Vector value;
    load_every<Step, Lanes>(value, from);
    Simd<R, Lanes>::store(to, value);
  }
};

template <class R>
Grid grid_at(const R* data, Index row_stride, Index column_stride) {
  return {reinterpret_cast<char*>(const_cast<R*>(data)), row_stride, column_stride};
}

template <class R>
[[gnu::noinline]] void copy_rows(const Strided<R>& from, const Index (&sizes)[4], R* to, const Index (&pitches)[3]) {
  RowCopy<R> copy{from, {sizes[0], sizes[1], sizes[2], sizes[3]}, to, {pitches[0], pitches[1], pitches[2]}};
  if (pitches[2] == sizes[3] && from.strides[2] == sizes[3] * from.strides[3]) {
    copy.sizes[3] *= std::exchange(copy.sizes[2], 1);
  }
  // Where channels are neighbours in memory, a row of all of them is one transpose.
  constexpr Index least_square = 4;
  if (from.strides[1] != 1 || sizes[1] < least_square) return narrow_clone<CopyRows<R>, const RowCopy<R>*>()(&copy);
  for (Index image = 0; image < sizes[0]; ++image) {
    for (Index row = 0; row < copy.sizes[2]; ++row) {
      copy_grid(grid_at(to + image * pitches[0] + row * pitches[2], pitches[1], 1),
                grid_at(from.from(image, 0, row, 0), 1, from.strides[3]), sizes[1], copy.sizes[3], sizeof(R));
    }
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
SINTER_STRICT_FLOAT_END
