#pragma once

#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/simd.hpp"

namespace sinter::detail::host::dense {

/// The right operand as panels, each one tile wide. Every row of a panel can be read in whole vectors.
template <class R>
struct Panels {
  const R* data;
  Index row_stride;
  Index panel_stride;
};

/// A product that the micro-kernels can take as it lies in memory.
template <class R>
struct TileProduct {
  Matrix<R> a;
  Panels<R> b;
  Index depth;
  Index columns;
  Output<R> out;
  /// For the tiles that stick out over the edge.
  void (*write_block)(const R* sums, Index stride, Index rows, Index columns, const Output<R>& out);
};

inline namespace SINTER_HOST_LOOPS {

/// The micro-kernel. It keeps a tile of Rows x Vectors vectors of sums in registers, and moves it along each strip of
/// rows, so that the strip of a stays in L1 while the panels of b stream from L2. Elements of a are broadcast from
/// where they lie, whatever the strides.
template <class R, int Lanes, int Rows, int Vectors>
struct MultiplyTiles {
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  using Sums = Vector[Rows][Vectors];
  static constexpr int width = Lanes * Vectors;

  SINTER_HOST_FN static void run(const TileProduct<R>& product, Index first_row, Index end_row) {
    for (Index row = first_row; row < end_row; row += Rows) {
      const Index rows = smaller(Rows, end_row - row);
      Index offsets[Rows];  // a short strip repeats its last row
      SINTER_UNROLL(12)
      for (int r = 0; r < Rows; ++r) offsets[r] = r == 0 ? 0 : smaller(r, rows - 1) * product.a.row_stride;

      const R* panel = product.b.data;
      for (Index column = 0; column < product.columns; column += width, panel += product.b.panel_stride) {
        Sums sums;
        accumulate(sums, product, product.a.from(row, 0).data, offsets, panel);
        if (rows == Rows && column + width <= product.columns) {
          write_tile<Lanes>(sums, product.out, row, column);
        } else {
          write_partly(sums, product, row, rows, column);
        }
      }
    }
  }

  SINTER_HOST_FN static void accumulate(Sums& sums, const TileProduct<R>& product, const R* a,
                                        const Index (&offsets)[Rows], const R* b) {
    SINTER_UNROLL(32)
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vector{};
    const Index a_step = product.a.column_stride;
    const Index b_step = product.b.row_stride;
    Index left = product.depth;
    do {
      Vector b_row[Vectors];
      SINTER_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) Lane::load(b_row[v], b + v * Lanes);
      SINTER_UNROLL(12)
      for (int r = 0; r < Rows; ++r) {
        const R factor = a[offsets[r]];
        SINTER_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[r][v] += b_row[v] * factor;
      }
      a += a_step;
      b += b_step;
    } while (--left != 0);
  }

  SINTER_HOST_FN static void write_partly(const Sums& sums, const TileProduct<R>& product, Index row, Index rows,
                                          Index column) {
    alignas(64) R spilled[Rows * width];
    SINTER_UNROLL(32)
    for (int i = 0; i < Rows * Vectors; ++i) Lane::store(spilled + i * Lanes, sums[i / Vectors][i % Vectors]);
    product.write_block(spilled, width, rows, smaller(width, product.columns - column), product.out.from(row, column));
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
