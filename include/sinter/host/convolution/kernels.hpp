#pragma once

#include "sinter/host/gemm/kernels.hpp"

// The micro-kernels that read staged windows. They are those of a GEMM, but for a table of offsets in place of a
// stride, which spares packing each cell once for every tap.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution {

/// A product with a matrix whose row i is the run of `length` elements at `windows + offsets[i]`. That length is a
/// multiple of the lanes. The other operand and the sums have packed rows.
template <class R>
struct WindowProduct {
  const R* windows;
  const Index* offsets;
  Index offset_count;
  Index length;
  const R* left;
  Index left_stride;
  R* sums;
  Index sums_stride;
  /// Whether to go on from what the sums hold.
  bool continues;
};

/// Kernels for strips of so many rows of the left operand, from the tallest to a single row.
template <class R>
struct StripKernels {
  struct Strip {
    int rows;
    void (*run)(const WindowProduct<R>& product);
  };

  /// Covers the rows with the tallest strips that fit, but with two of the next height in place of one and a rest.
  void run(WindowProduct<R> product, Index rows) const {
    for (const Strip* strip = strips; rows > 0; ++strip) {
      const Index kept = strip == strips && strips[0].rows < 2 * strips[1].rows ? 2 * strips[1].rows : 0;
      for (; rows >= strip->rows && rows != kept; rows -= strip->rows) {
        strip->run(product);
        product.left += strip->rows * product.left_stride;
        product.sums += strip->rows * product.sums_stride;
      }
    }
  }

  Index lanes;
  Strip strips[4];
};

inline namespace SINTER_HOST_LOOPS {

/// sums = left @ windows, for a strip of rows. The terms of a sum are added in order, whatever the tile.
template <class R, int Lanes, int Rows, int Vectors>
struct MultiplyWindows {
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;

  SINTER_HOST_FN static void run(const WindowProduct<R>& product) { cover<Vectors>(product, 0); }

 private:
  template <int Width>
  SINTER_HOST_FN static void cover(const WindowProduct<R>& product, Index column) {
    for (; column + Width * Lanes <= product.length; column += Width * Lanes) tile<Width>(product, column);
    if constexpr (Width > 1) cover<(Width + 1) / 2>(product, column);
  }

  template <int Width>
  SINTER_HOST_FN static void tile(const WindowProduct<R>& product, Index column) {
    R* const out = product.sums + column;
    const Index out_stride = product.sums_stride;
    Vector sums[Rows * Width];
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Width; ++i) sums[i] = Vector{};
    if (product.continues) {
      SINTER_UNROLL(24)
      for (int i = 0; i < Rows * Width; ++i) Lane::load(sums[i], out + i / Width * out_stride + i % Width * Lanes);
    }
    const R* const windows = product.windows + column;
    const R* left = product.left;
    const Index left_stride = product.left_stride;
    const Index* offset = product.offsets;
    const Index* const end = offset + product.offset_count;
    do {
      Vector cells[Width];
      SINTER_UNROLL(8)
      for (int v = 0; v < Width; ++v) Lane::load(cells[v], windows + *offset + v * Lanes);
      SINTER_UNROLL(24)
      for (int i = 0; i < Rows * Width; ++i) sums[i] += cells[i % Width] * left[i / Width * left_stride];
      ++left;
    } while (++offset != end);
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Width; ++i) Lane::store(out + i / Width * out_stride + i % Width * Lanes, sums[i]);
  }
};

/// sums += left @ windows.t(), for a strip of rows: dot products, Columns of them for each row at once.
template <class R, int Lanes, int Rows, int Columns>
struct DotWindows {
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;

  SINTER_HOST_FN static void run(const WindowProduct<R>& product) {
    const R* const left = product.left;
    const Index left_stride = product.left_stride;
    const Index length = product.length;
    for (Index first = 0; first < product.offset_count; first += Columns) {
      const Index count = dense::smaller(Columns, product.offset_count - first);
      const R* runs[Columns];  // A ragged end repeats its last run.
      SINTER_UNROLL(9)
      for (int j = 0; j < Columns; ++j)
        runs[j] = product.windows + product.offsets[first + dense::smaller(j, count - 1)];
      Vector sums[Rows * Columns];
      SINTER_UNROLL(12)
      for (int i = 0; i < Rows * Columns; ++i) sums[i] = Vector{};
      Index position = 0;
      do {
        Vector cells[Columns];
        SINTER_UNROLL(9)
        for (int j = 0; j < Columns; ++j) Lane::load(cells[j], runs[j] + position);
        SINTER_UNROLL(4)
        for (int r = 0; r < Rows; ++r) {
          Vector row;
          Lane::load(row, left + r * left_stride + position);
          SINTER_UNROLL(9)
          for (int j = 0; j < Columns; ++j) sums[r * Columns + j] += row * cells[j];
        }
      } while ((position += Lanes) != length);
      SINTER_UNROLL(12)
      for (int i = 0; i < Rows * Columns; ++i) {
        if (i % Columns < count)
          product.sums[i / Columns * product.sums_stride + first + i % Columns] += total<Lanes>(sums[i]);
      }
    }
  }

 private:
  template <int Width>
  SINTER_HOST_FN static R total(const typename Simd<R, Width>::Vector& sum) {
    if constexpr (Width == 1) {
      return sum;
    } else {
      typename Simd<R, Width / 2>::Vector halves[2];
      __builtin_memcpy(halves, &sum, sizeof sum);
      halves[0] += halves[1];
      return total<Width / 2>(halves[0]);
    }
  }
};

template <Isa Target, class Loop, class R>
constexpr void compile_strip(typename StripKernels<R>::Strip& strip, int rows) {
  strip.rows = rows;
  dense::compile_into<Target, Loop>(strip.run);
}

/// A single row has this many sums in flight, which hides the latency of a multiply-add.
inline constexpr int single_row_vectors = 8;
/// The channels of a picture, which as single rows would be bound by their loads.
inline constexpr int colours = 3;

struct Multiplying {
  template <class R, Isa Target, const dense::Geometry& Tile>
  static constexpr StripKernels<R> compile() {
    constexpr int lanes = Tile.vector_bytes / sizeof(R);
    constexpr int rows = dense::short_tile_rows;
    constexpr int vectors = static_cast<int>(dense::smaller(Tile.rows * Tile.vectors / rows, dense::max_tile_vectors));
    StripKernels<R> kernels{lanes, {}};
    compile_strip<Target, MultiplyWindows<R, lanes, Tile.rows, Tile.vectors>, R>(kernels.strips[0], Tile.rows);
    compile_strip<Target, MultiplyWindows<R, lanes, rows, vectors>, R>(kernels.strips[1], rows);
    compile_strip<Target, MultiplyWindows<R, lanes, colours, vectors>, R>(kernels.strips[2], colours);
    compile_strip<Target, MultiplyWindows<R, lanes, 1, single_row_vectors>, R>(kernels.strips[3], 1);
    return kernels;
  }
};

/// Its tiles are one row of a 3 x 3 kernel wide, or all of it.
struct Dotting {
  template <class R, Isa Target, const dense::Geometry& Tile>
  static constexpr StripKernels<R> compile() {
    constexpr int lanes = Tile.vector_bytes / sizeof(R);
    StripKernels<R> kernels{lanes, {}};
    compile_strip<Target, DotWindows<R, lanes, 4, 3>, R>(kernels.strips[0], 4);
    compile_strip<Target, DotWindows<R, lanes, 1, 9>, R>(kernels.strips[1], 1);
    return kernels;
  }
};

template <class Kind, class R>
StripKernels<R> best_strip_kernels() {
  [[maybe_unused]] const Isa chosen = isa();
  if constexpr (has_clones) {
    if (chosen == Isa::avx512) return Kind::template compile<R, Isa::avx512, dense::avx512_geometry>();
    if (chosen == Isa::avx2) return Kind::template compile<R, Isa::avx2, dense::avx2_geometry>();
  }
  return Kind::template compile<R, Isa::baseline, dense::baseline_geometry>();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
SINTER_STRICT_FLOAT_END
