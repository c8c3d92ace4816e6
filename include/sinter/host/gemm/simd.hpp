#pragma once

// Matrices, rectangles and loops over columns, which all the matrix-product kernels share.

#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/element.hpp"
#include "sinter/core/text.hpp"
#include "sinter/host/tuning.hpp"
#include "sinter/host/vectors.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

constexpr Index smaller(Index x, Index y) { return x < y ? x : y; }
constexpr Index larger(Index x, Index y) { return x < y ? y : x; }
constexpr Index divide_up(Index x, Index step) { return (x + step - 1) / step; }
constexpr Index round_up(Index x, Index step) { return divide_up(x, step) * step; }
/// Rounds up to a multiple of a power of two, without the division that `round_up` needs.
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

/// A rectangle in a matrix.
struct Block {
  Index row;
  Index rows;
  Index column;
  Index columns;

  SINTER_HOST_FN Block rows_from(Index offset, Index most) const {
    return {row + offset, smaller(most, rows - offset), column, columns};
  }
  SINTER_HOST_FN Block columns_from(Index offset, Index most) const {
    return {row, rows, column + offset, smaller(most, columns - offset)};
  }
  SINTER_HOST_FN Block transposed() const { return {column, columns, row, rows}; }
};

/// Covers the columns from `first` to `end`, fewer than 2 * Width, with ever narrower vectors, calling
/// `Step::run_columns<width>(column, args...)` for each.
template <class Step, int Width, class... Args>
SINTER_HOST_FN void cover_remainder(Index first, Index end, const Args&... args) {
  if (first + Width <= end) {
    Step::template run_columns<Width>(first, args...);
    first += Width;
  }
  if constexpr (Width > 1) cover_remainder<Step, Width / 2>(first, end, args...);
}

/// Covers any number of columns as `cover_remainder` does, using whole vectors as far as they go.
template <class Step, int Lanes, class... Args>
SINTER_HOST_FN void cover_columns(Index end, const Args&... args) {
  Index first = 0;
  for (; first + Lanes <= end; first += Lanes) Step::template run_columns<Lanes>(first, args...);
  if (first < end) cover_remainder<Step, Lanes / 2>(first, end, args...);
}

}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
