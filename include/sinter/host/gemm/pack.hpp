#pragma once

// Packing: copying an operand into the layout that the micro-kernels read.

#include "sinter/host/gemm/stored.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// Copies and converts a matrix into panels of `width` columns, a multiple of Lanes. Each panel is row-major and
/// follows the last. Rows are padded to whole vectors with harmless values.
template <class T, class R, int Lanes>
struct PackPanels {
  SINTER_HOST_FN static void run(const StoredMatrix<R>& matrix, Index rows, Index columns, Index width, R* panels) {
    const Matrix<T> source = matrix.template as<T>();
    if (source.column_stride == 1) {
      copy(source, rows, columns, width, panels);
      return;
    }
    for (Index column = 0; column < columns; column += width, panels += rows * width) {
      transpose(source.from(0, column), rows, smaller(width, columns - column), width, panels);
    }
  }

 private:
  /// A square is transposed in vectors of at most this size, which keeps the number of its rows at eight or fewer.
  static constexpr int max_square_row_bytes = 32;
  static constexpr int side = Lanes * sizeof(R) > max_square_row_bytes ? Lanes / 2 : Lanes;
  /// The hardware prefetcher can follow this many rows of the source at once.
  static constexpr Index band = 8;

  struct CopyColumns {
    template <int Width>
    SINTER_HOST_FN static void run_columns(Index column, const T* from, R* to) {
      typename Simd<R, Width>::Vector value;
      Simd<R, Width>::load(value, from + column);
      Simd<R, Width>::store(to + column, value);
    }
  };

  /// Packs a row-major source, one band of rows at a time across all panels.
  SINTER_HOST_FN static void copy(const Matrix<T>& source, Index rows, Index columns, Index width, R* panels) {
    const typename Simd<R, Lanes>::Vector zero = {};
    for (Index first = 0; first < rows; first += band) {
      const Index end = smaller(first + band, rows);
      R* panel = panels;
      for (Index column = 0; column < columns; column += width, panel += rows * width) {
        const Index count = smaller(width, columns - column);
        const T* from = source.data + first * source.row_stride + column;
        R* to = panel + first * width;
        if (count == 2 * Lanes) {  // This is the usual width, so it has a loop of its own.
          for (Index row = first; row < end; ++row, from += source.row_stride, to += width) {
            CopyColumns::template run_columns<Lanes>(0, from, to);
            CopyColumns::template run_columns<Lanes>(Lanes, from, to);
          }
          continue;
        }
        for (Index row = first; row < end; ++row, from += source.row_stride, to += width) {
          if (count % Lanes != 0) Simd<R, Lanes>::store(to + (count & -Lanes), zero);
          cover_columns<CopyColumns, Lanes>(count, from, to);
        }
      }
    }
  }

  /// Packs one panel of a column-major source. The padding repeats the last column, and the last square may overlap the
  /// one before.
  SINTER_HOST_FN static void transpose(const Matrix<T>& source, Index rows, Index columns, Index width, R* panel) {
    using Lane = Simd<R, side>;
    for (Index column = 0; column < pad_to(columns, Lanes); column += side) {
      const T* lines[side];
      SINTER_UNROLL(8)
      for (int i = 0; i < side; ++i) lines[i] = source.data + smaller(column + i, columns - 1) * source.column_stride;

      if (rows < side) {
        for (Index row = 0; row < rows; ++row) {
          SINTER_UNROLL(8)
          for (int i = 0; i < side; ++i) panel[row * width + column + i] = R(lines[i][row]);
        }
        continue;
      }
      for (Index next = 0; next < rows; next += side) {
        const Index row = smaller(next, rows - side);
        typename Lane::Vector square[side];
        SINTER_UNROLL(8)
        for (int i = 0; i < side; ++i) Lane::load(square[i], lines[i] + row);
        Square<R, side>::transpose(square);
        R* to = panel + row * width + column;
        SINTER_UNROLL(8)
        for (int i = 0; i < side; ++i, to += width) Lane::store(to, square[i]);
      }
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
