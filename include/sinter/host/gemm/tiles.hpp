#pragma once

#include <cstdint>

#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/simd.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// The right operand as panels, each one tile wide. Every row of a panel can be read in whole vectors.
template <class R>
struct Panels {
  const R* data;
  Index row_stride;
  Index panel_stride;
};

/// A tile prefetches once in this many steps along k, in which it passes a cache line of each row of floats.
inline constexpr Index steps_between_prefetches = 16;

/// How the tiles of one strip of rows prefetch the next. Distances are in bytes.
struct Lookahead {
  /// The lines that are fetched at once, and their distance.
  Index lines = 0;
  Index line_step = 0;
  /// How far the first of them moves from one time to the next, and from one tile to the next.
  Index step = 0;
  Index tile = 0;
  /// The tiles of a strip that prefetch.
  Index tiles = 0;
  bool output = false;
};

/// A product that the micro-kernels can take as it lies in memory.
template <class R>
struct TileProduct {
  Matrix<R> a;
  Panels<R> b;
  Index depth;
  Index columns;
  const Output<R>* out;
  /// Where in `out` the product begins.
  Index first_row;
  Index first_column;
  /// Writes the tiles that reach past the edge of the result.
  BlockWriter<R> write_block;
  Lookahead lookahead;
};

inline namespace SINTER_HOST_LOOPS {

/// One step along k for one row of a tile.
struct MultiplyAdd {
  template <class Vector, int Vectors, class R>
  SINTER_HOST_FN static void add_row(Vector (&sums)[Vectors], const R* left, const Vector (&right)[Vectors]) {
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[v] += right[v] * *left;
  }

  template <class Vector>
  SINTER_HOST_FN static void finish(Vector& /*sum*/) {}
};

/// The micro-kernel. It keeps a tile of Rows x Vectors vectors of sums in registers, and moves it along each strip of
/// rows, so that the strip of a stays in L1 while the panels of b stream from L2. Elements of a are broadcast from
/// where they lie, whatever the strides.
template <class R, int Lanes, int Rows, int Vectors, class Step>
struct MultiplyTiles {
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  using Sums = Vector[Rows][Vectors];
  static constexpr int width = Lanes * Vectors;

  SINTER_HOST_FN static void run(const TileProduct<R>& product, Index first_row, Index end_row) {
    for (Index row = first_row; row < end_row; row += Rows) {
      const Index rows = smaller(Rows, end_row - row);
      Index offsets[Rows] = {};  // A short strip repeats its last row.
      SINTER_UNROLL(8)
      for (int r = 1; r < Rows; ++r) offsets[r] = offsets[r - 1] + (r < rows ? product.a.row_stride : 0);

      const R* strip = product.a.from(row, 0).data;
      std::uintptr_t ahead = address_of(strip, Rows * product.a.row_stride);
      const R* panel = product.b.data;
      for (Index column = 0; column < product.columns; column += width, panel += product.b.panel_stride) {
        const Block tile{product.first_row + row, rows, product.first_column + column,
                         smaller(width, product.columns - column)};
        if (product.lookahead.output) prefetch_below(*product.out, tile);
        Sums sums;
        accumulate(sums, product, strip, offsets, panel, column < product.lookahead.tiles * width ? ahead : 0);
        ahead += product.lookahead.tile;
        if (tile.rows == Rows && tile.columns == width) {
          write_tile<Lanes>(sums, *product.out, tile.row, tile.column);
        } else {
          write_partly(sums, product, tile);
        }
      }
    }
  }

 private:
  /// It prefetches from `ahead` on, unless that is 0.
  SINTER_HOST_FN static void accumulate(Sums& sums, const TileProduct<R>& product, const R* a,
                                        const Index (&offsets)[Rows], const R* b, std::uintptr_t ahead) {
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vector{};
    const Index a_step = product.a.column_stride;
    const Index b_step = product.b.row_stride;
    Index remaining = product.depth;
    do {
      Index left = remaining;
      if (ahead != 0) {
        const Lookahead& lookahead = product.lookahead;
        for (Index line = 0; line < lookahead.lines; ++line)
          prefetch<Cache::second>(ahead + line * lookahead.line_step);
        ahead += lookahead.step;
        left = smaller(left, steps_between_prefetches);
      }
      remaining -= left;
      do {
        Vector b_row[Vectors];
        SINTER_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) Lane::load(b_row[v], b + v * Lanes);
        SINTER_UNROLL(8)
        for (int r = 0; r < Rows; ++r) Step::add_row(sums[r], a + offsets[r], b_row);
        a += a_step;
        b += b_step;
      } while (--left != 0);
    } while (remaining != 0);
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) Step::finish(sums[i / Vectors][i % Vectors]);
  }

  SINTER_HOST_FN static void prefetch_below(const Output<R>& out, const Block& tile) {
    std::uintptr_t line = address_of(out.d, (tile.row + Rows) * out.d_stride + tile.column + width - 1);
    for (Index r = 0; r < tile.rows; ++r, line += out.d_stride * sizeof(R)) {
      SINTER_UNROLL(4)
      for (int back = 0; back < width * int{sizeof(R)}; back += int{cache_line_bytes}) prefetch(line - back);
    }
  }

  SINTER_HOST_FN static void write_partly(const Sums& sums, const TileProduct<R>& product, const Block& tile) {
    alignas(cache_line_bytes) R spilled[Rows * width];
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) Lane::store(spilled + i * Lanes, sums[i / Vectors][i % Vectors]);
    product.write_block(spilled, width, *product.out, {tile.row, tile.rows, tile.column, tile.columns});
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
