#pragma once

// The kernels for several rows times a matrix. Fetching or converting an element costs as much as multiplying it, so
// they use each vector for Rows rows of x. A last, shorter group of rows repeats its last one, and `sums` has space for
// what that gives.

#include "sinter/core/strict_float.hpp"
#include "sinter/host/gemm/gemv.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// sums += x @ matrix, where each column of the matrix is contiguous: a grid of dot products at once.
template <class T, class R, int Lanes, int Rows>
struct DotColumnsForRows {
  SINTER_HOST_FN static void run(const Matrix<R>& x, Index rows, const StoredMatrix<R>& stored, Index depth,
                                 Index columns, R* sums, Index stride) {
    const Matrix<T> matrix = stored.template as<T>();
    // Each dot product stays within its own share of the columns, and so reads one long run, which prefetchers follow.
    const Index gap = divide_up(columns, together);
    for (Index column = 0; column < gap; ++column) {
      // The last dot products may repeat a column; `sums` has space for their results.
      const T* lines[together];
      for (int i = 0; i < together; ++i) lines[i] = matrix.from(0, smaller(column + i * gap, columns - 1)).data;
      for (Index row = 0; row < rows; row += Rows) {
        const R* factors[Rows];
        for (int r = 0; r < Rows; ++r) factors[r] = x.from(smaller(row + r, rows - 1), 0).data;
        add_grid(factors, lines, depth, matrix.column_stride, sums + row * stride + column, stride, gap);
      }
    }
  }

 private:
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  /// The columns in a grid, whose sums then take half of the registers.
  static constexpr int together = (Lanes * sizeof(R) == 64 ? 16 : 8) / Rows;

  /// Memory would rest while four rows multiply, so they prefetch the next columns, which lie `ahead`.
  SINTER_HOST_FN static void add_grid(const R* const (&factors)[Rows], const T* const (&lines)[together], Index depth,
                                      Index ahead, R* sums, Index stride, Index gap) {
    Vector partial[together * Rows];
    SINTER_UNROLL(16)
    for (int i = 0; i < together * Rows; ++i) partial[i] = Vector{};
    const Index whole = depth & -Lanes;
    for (Index done = 0; done < whole; done += Lanes) {
      [[maybe_unused]] Index next = done + ahead;
      asm("" : "+r"(next));  // A compiler would otherwise keep a second pointer for each line.
      Vector factor[Rows];
      SINTER_UNROLL(4)
      for (int r = 0; r < Rows; ++r) Lane::load(factor[r], factors[r] + done);
      SINTER_UNROLL(8)
      for (int i = 0; i < together; ++i) {
        Vector value;
        Lane::load(value, lines[i] + done);
        if constexpr (Rows > 2) prefetch<Cache::second>(address_of(lines[i], next));
        SINTER_UNROLL(4)
        for (int r = 0; r < Rows; ++r) partial[i * Rows + r] += value * factor[r];
      }
    }
    R spilled[together * Rows][Lanes];
    SINTER_UNROLL(16)
    for (int i = 0; i < together * Rows; ++i) Lane::store(spilled[i], partial[i]);
    SINTER_UNROLL(1)
    for (int cell = 0; cell < together * Rows; ++cell) {
      const int i = cell / Rows;
      const int r = cell % Rows;
      R sum = sum_of_lanes<Lanes>(spilled[cell]);
      for (Index done = whole; done < depth; ++done) sum += static_cast<R>(lines[i][done]) * factors[r][done];
      sums[r * stride + i * gap] += sum;
    }
  }

  template <int Width>
  SINTER_HOST_FN static R sum_of_lanes(const R* lanes) {
    if constexpr (Width == 1) {
      return *lanes;
    } else {
      using Narrow = Simd<R, Width / 2>;
      typename Narrow::Vector low;
      typename Narrow::Vector high;
      Narrow::load(low, lanes);
      Narrow::load(high, lanes + Width / 2);
      R folded[Width / 2];
      Narrow::store(folded, low + high);
      return sum_of_lanes<Width / 2>(folded);
    }
  }
};

/// sums += x @ matrix, where each row of the matrix is contiguous: a band of scaled rows at once.
template <class T, class R, int Lanes, int Rows>
struct AddRowsForRows {
  SINTER_HOST_FN static void run(const Matrix<R>& x, Index rows, const StoredMatrix<R>& stored, Index depth,
                                 Index columns, R* sums, Index stride) {
    const Matrix<T> matrix = stored.template as<T>();
    for (Index done = 0; done < depth; done += rows_together) {
      const Index count = smaller(rows_together, depth - done);
      const Matrix<T> band = matrix.from(done, 0);
      for (Index row = 0; row < rows; row += Rows) {
        const R* factors[Rows];
        for (int r = 0; r < Rows; ++r) factors[r] = x.from(smaller(row + r, rows - 1), done).data;
        R* const first = sums + row * stride;
        Index column = 0;
        for (; column + vectors * Lanes <= columns; column += vectors * Lanes) {
          add<Lanes, vectors>(factors, band.from(0, column), count, first + column, stride);
        }
        for (; column + Lanes <= columns; column += Lanes) {
          add<Lanes, 1>(factors, band.from(0, column), count, first + column, stride);
        }
        for (; column < columns; ++column) add<1, 1>(factors, band.from(0, column), count, first + column, stride);
      }
    }
  }

 private:
  /// Eight sums at once keep a core's multipliers busy.
  static constexpr int vectors = 8 / Rows;

  template <int Width, int Vectors>
  SINTER_HOST_FN static void add(const R* const (&factors)[Rows], const Matrix<T>& band, Index count, R* sums,
                                 Index stride) {
    using Lane = Simd<R, Width>;
    typename Lane::Vector sum[Rows * Vectors];
    typename Lane::Vector value[Vectors];
    SINTER_UNROLL(8)
    for (int cell = 0; cell < Rows * Vectors; ++cell) sum[cell] = typename Lane::Vector{};
    for (Index i = 0; i < count; ++i) {
      SINTER_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) Lane::load(value[v], band.data + i * band.row_stride + v * Width);
      SINTER_UNROLL(8)
      for (int cell = 0; cell < Rows * Vectors; ++cell) sum[cell] += value[cell % Vectors] * factors[cell / Vectors][i];
    }
    SINTER_UNROLL(8)
    for (int cell = 0; cell < Rows * Vectors; ++cell) {
      R* const at = sums + cell / Vectors * stride + cell % Vectors * Width;
      Lane::load(value[0], at);
      Lane::store(at, value[0] + sum[cell]);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
