#pragma once

// The two matrix-vector kernels: one for a column-major matrix, and one for a row-major matrix.

#include "sinter/host/gemm/stored.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// This many dot products run at once, and share each load of x. Memory serves this many runs faster than more or
/// fewer.
inline constexpr int dots_together = 4;
/// A lane adds at most this many products in a row before it starts a new partial sum, so that long sums stay accurate.
inline constexpr Index products_per_partial_sum = 64;
/// This many scaled rows are added for each load and store of the sums.
inline constexpr int rows_together = 8;

inline namespace SINTER_HOST_LOOPS {

/// sums += x @ matrix, where each column of the matrix is contiguous: several dot products at once.
template <class T, class R, int Lanes>
struct DotColumns {
  SINTER_HOST_FN static void run(const R* x, const StoredMatrix<R>& stored, Index depth, Index columns, R* sums) {
    const Matrix<T> matrix = stored.template as<T>();
    using Lane = Simd<R, Lanes>;
    // Each dot product stays within its own share of the columns, and so reads one long run, which prefetchers follow.
    const Index gap = divide_up(columns, dots_together);
    for (Index column = 0; column < gap; ++column) {
      // The last dot products may repeat a column; `sums` has space for their results.
      const T* lines[dots_together];
      typename Lane::Vector partial[dots_together];
      SINTER_UNROLL(4)
      for (int i = 0; i < dots_together; ++i) {
        lines[i] = matrix.from(0, smaller(column + i * gap, columns - 1)).data;
        partial[i] = typename Lane::Vector{};
      }
      Index done = 0;
      while (done + Lanes <= depth) {
        const Index end = smaller(depth, done + products_per_partial_sum * Lanes);
        // With two sums for each column, enough additions are under way to keep the multipliers busy.
        typename Lane::Vector recent[2][dots_together];
        SINTER_UNROLL(4)
        for (int i = 0; i < dots_together; ++i) recent[0][i] = recent[1][i] = typename Lane::Vector{};
        for (; done + 2 * Lanes <= end; done += 2 * Lanes) {
          add_products<Lanes>(recent[0], x, lines, done);
          add_products<Lanes>(recent[1], x, lines, done + Lanes);
        }
        if (done + Lanes <= end) {
          add_products<Lanes>(recent[0], x, lines, done);
          done += Lanes;
        }
        SINTER_UNROLL(4)
        for (int i = 0; i < dots_together; ++i) partial[i] += recent[0][i] + recent[1][i];
      }
      fold<Lanes>(partial, x, lines, done, depth, sums + column, gap);
    }
  }

 private:
  template <int Width, class Vector>
  SINTER_HOST_FN static void add_products(Vector (&partial)[dots_together], const R* x,
                                          const T* const (&lines)[dots_together], Index at) {
    Vector factor;
    Simd<R, Width>::load(factor, x + at);
    SINTER_UNROLL(4)
    for (int i = 0; i < dots_together; ++i) {
      Vector value;
      Simd<R, Width>::load(value, lines[i] + at);
      partial[i] += value * factor;
    }
  }

  /// Halves the vectors down to one lane, and takes in what is left of the columns at the width that fits it.
  template <int Width, class Vector>
  SINTER_HOST_FN static void fold(Vector (&partial)[dots_together], const R* x, const T* const (&lines)[dots_together],
                                  Index done, Index depth, R* sums, Index gap) {
    if (Width < Lanes && done + Width <= depth) {
      add_products<Width>(partial, x, lines, done);
      done += Width;
    }
    if constexpr (Width == 1) {
      SINTER_UNROLL(4)
      for (int i = 0; i < dots_together; ++i) sums[i * gap] += partial[i];
    } else {
      typename Simd<R, Width / 2>::Vector folded[dots_together];
      SINTER_UNROLL(4)
      for (int i = 0; i < dots_together; ++i) {
        typename Simd<R, Width / 2>::Vector halves[2];
        __builtin_memcpy(halves, &partial[i], sizeof halves);
        folded[i] = halves[0] + halves[1];
      }
      fold<Width / 2>(folded, x, lines, done, depth, sums, gap);
    }
  }
};

/// sums += x @ matrix, where each row of the matrix is contiguous: a few scaled rows at once.
template <class T, class R, int Lanes>
struct AddRows {
  SINTER_HOST_FN static void run(const R* x, const StoredMatrix<R>& stored, Index depth, Index columns, R* sums) {
    const Matrix<T> matrix = stored.template as<T>();
    Index done = 0;
    for (; done + rows_together <= depth; done += rows_together) {
      Band<rows_together>::add(x + done, matrix.from(done, 0), columns, sums);
    }
    for (; done < depth; ++done) Band<1>::add(x + done, matrix.from(done, 0), columns, sums);
  }

 private:
  template <int Rows>
  struct Band {
    SINTER_HOST_FN static void add(const R* x, const Matrix<T>& rows, Index columns, R* sums) {
      R factors[Rows];
      SINTER_UNROLL(8)
      for (int r = 0; r < Rows; ++r) factors[r] = x[r];
      cover_columns<Band, Lanes>(columns, factors, rows, sums);
    }

    template <int Width>
    SINTER_HOST_FN static void run_columns(Index column, const R (&factors)[Rows], const Matrix<T>& rows, R* sums) {
      using Lane = Simd<R, Width>;
      typename Lane::Vector sum = {};
      typename Lane::Vector value;
      SINTER_UNROLL(8)
      for (int r = 0; r < Rows; ++r) {
        Lane::load(value, rows.data + r * rows.row_stride + column);
        sum += value * factors[r];
      }
      Lane::load(value, sums + column);
      Lane::store(sums + column, value + sum);
    }
  };
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
