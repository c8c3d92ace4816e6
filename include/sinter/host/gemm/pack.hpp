#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "sinter/host/gemm/simd.hpp"

namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// Transposes a square of vectors of 16 or 32 bytes, with the shuffles that cost one instruction each.
template <class R, int Side>
struct Square {
  using Vector = typename Simd<R, Side>::Vector;
  /// The lanes in 16 bytes. Shuffles within those are the cheap ones.
  static constexpr int group = 16 / sizeof(R);

  SINTER_HOST_FN static void transpose(Vector (&rows)[Side]) {
    if constexpr (Side > group) exchange<Side, group>(rows);
    exchange<group, 1>(rows);
    if constexpr (group == 4) exchange<group, 1>(rows);
  }

 private:
  /// In each set of Span / Run rows that lie Run apart, interleaves the first half with the second, Run lanes at a
  /// time.
  template <int Span, int Run>
  SINTER_HOST_FN static void exchange(Vector (&rows)[Side]) {
    constexpr std::make_integer_sequence<int, Side> lanes;
    Vector mixed[Side];
    SINTER_UNROLL(4)
    for (int pair = 0; pair < Side / 2; ++pair) {
      const int base = pair / (Span / 2) * Span;
      const int within = pair % (Span / 2);
      const int to = base + within / Run * 2 * Run + within % Run;
      interleave<Span, Run, 0>(mixed[to], rows[base + within], rows[base + within + Span / 2], lanes);
      interleave<Span, Run, Span / 2>(mixed[to + Run], rows[base + within], rows[base + within + Span / 2], lanes);
    }
    SINTER_UNROLL(8)
    for (int row = 0; row < Side; ++row) rows[row] = mixed[row];
  }

  template <int Span, int Run, int Start, int Lane>
  static constexpr int source =
      Lane / Run % 2 * Side + Lane / Span * Span + Start + Lane % Span / (2 * Run) * Run + Lane % Run;

  template <int Span, int Run, int Start, int... Lane>
  SINTER_HOST_FN static void interleave(Vector& mixed, const Vector& x, const Vector& y,
                                        std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef __clang__
    mixed = __builtin_shufflevector(x, y, source<Span, Run, Start, Lane>...);
#else
    using Sources = typename VectorOf<std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>, Side>::Type;
    const Sources sources = {source<Span, Run, Start, Lane>...};
    mixed = __builtin_shuffle(x, y, sources);
#endif
  }
};

/// Copies and converts a matrix into panels of `width` columns, a multiple of Lanes. Each panel is row-major and
/// follows the last. Rows are padded to whole vectors with harmless values.
template <class T, int Lanes>
struct PackPanels {
  using R = Computed<T>;

  SINTER_HOST_FN static void run(const Matrix<T>& matrix, Index rows, Index columns, Index width, R* panels) {
    const Matrix<T> source = matrix;
    if (source.column_stride == 1) {
      copy(source, rows, columns, width, panels);
      return;
    }
    for (Index column = 0; column < columns; column += width, panels += rows * width) {
      transpose(source.from(0, column), rows, smaller(width, columns - column), width, panels);
    }
  }

 private:
  static constexpr int side = Lanes * sizeof(R) > 32 ? Lanes / 2 : Lanes;

  struct CopyColumns {
    template <int Width>
    SINTER_HOST_FN static void run_columns(Index column, const T* from, R* to) {
      typename Simd<R, Width>::Vector value;
      Simd<R, Width>::load(value, from + column);
      Simd<R, Width>::store(to + column, value);
    }
  };

  /// A few rows at a time across all panels, which the hardware prefetcher can follow.
  SINTER_HOST_FN static void copy(const Matrix<T>& source, Index rows, Index columns, Index width, R* panels) {
    constexpr Index band = 8;
    const typename Simd<R, Lanes>::Vector zero = {};
    for (Index first = 0; first < rows; first += band) {
      const Index end = smaller(first + band, rows);
      R* panel = panels;
      for (Index column = 0; column < columns; column += width, panel += rows * width) {
        const Index count = smaller(width, columns - column);
        const T* from = source.data + first * source.row_stride + column;
        R* to = panel + first * width;
        if (count == 2 * Lanes) {  // the usual panel, worth a loop of its own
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

  /// One panel. The padding repeats the last column, and the last square may overlap the one before.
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
