#pragma once

#include <type_traits>
#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/element.hpp"
#include "sinter/core/text.hpp"
#include "sinter/host/isa.hpp"

namespace sinter::detail::host::dense {

constexpr Index smaller(Index x, Index y) { return x < y ? x : y; }
constexpr Index larger(Index x, Index y) { return x < y ? y : x; }
constexpr Index divide_up(Index x, Index step) { return (x + step - 1) / step; }
constexpr Index round_up(Index x, Index step) { return divide_up(x, step) * step; }
/// round_up for a power of two, without the division.
constexpr Index pad_to(Index x, Index power_of_two) { return (x + power_of_two - 1) & -power_of_two; }

/// A matrix with a stride of 1 along one axis.
template <class T>
struct Matrix {
  const T* data;
  Index row_stride;
  Index column_stride;

  SINTER_HOST_FN Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  SINTER_HOST_FN Matrix transposed() const { return {data, column_stride, row_stride}; }
};

template <class R, int Lanes>
struct VectorOf {
  typedef R Type __attribute__((vector_size(Lanes * sizeof(R))));  // NOLINT(modernize-use-using): g++ would drop it
};
template <class R>
struct VectorOf<R, 1> {
  using Type = R;
};

/// Vectors of float or double. They are only ever passed by reference: by value, the calling convention would depend
/// on the instruction set.
template <class R, int Lanes>
struct Simd {
  using Vector = typename VectorOf<R, Lanes>::Type;

  template <class T>
  SINTER_HOST_FN static void load(Vector& value, const T* from) {
    if constexpr (std::is_same_v<T, R>) {
      value = reinterpret_cast<const Unaligned*>(from)->value;
    } else {
      R converted[Lanes];
      convert(from, converted);
      load(value, converted);
    }
  }

  template <class T>
  SINTER_HOST_FN static void store(T* to, const Vector& value) {
    if constexpr (std::is_same_v<T, R>) {
      reinterpret_cast<Unaligned*>(to)->value = value;
    } else {
      R lanes[Lanes];
      store(lanes, value);
      convert(lanes, to);
    }
  }

 private:
  struct __attribute__((packed, may_alias)) Unaligned {
    Vector value;
  };

  template <class From, class To>
  SINTER_HOST_FN static void convert(const From* from, To* to) {
    SINTER_SIMD_LOOP
    for (int lane = 0; lane < Lanes; ++lane) to[lane] = To(from[lane]);
  }
};

/// Covers the columns from `first` to `end` with whole vectors, and what is left with ever narrower ones, calling
/// `Step::run<lanes>(column, args...)` for each.
template <class Step, int Lanes, bool Repeat = true, class... Args>
SINTER_HOST_FN void cover_columns(Index first, Index end, const Args&... args) {
  while (first + Lanes <= end) {
    Step::template run<Lanes>(first, args...);
    first += Lanes;
    if constexpr (!Repeat) break;
  }
  if constexpr (Lanes > 1) {
    if (first < end) cover_columns<Step, Lanes / 2, false>(first, end, args...);
  }
}

}  // namespace sinter::detail::host::dense
