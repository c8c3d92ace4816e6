#pragma once

#include <cstdint>
#include <limits>

#include "sinter/host/gemm/casts.hpp"
#include "sinter/host/gemm/quantized_kernels.hpp"

// The reader of quantised weights. But for dot products of whole groups, it dequantises a piece that fits the first
// cache, and hands that to the reader of plain elements.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// The functions of a Reader for weights of type T.
template <class T, Isa Target, int Lanes>
class QuantizedReader {
 public:
  using R = Computed<T>;

  static void pack(const StoredMatrix<R>& weights, Index rows, Index columns, Index width, R* panels) {
    if (weights.column_stride == 1 && columns <= width) {
      // The rows of a single panel are the lines as they are stored.
      compiled<DequantizeLines<T, Lanes>>(lines_of(weights, false, rows, columns), panels, width);
      for (Index row = 0; row < rows; ++row) {
        for (Index column = columns; column < pad_to(columns, Lanes); ++column) panels[row * width + column] = 0;
      }
      return;
    }
    for (Index column = 0; column < columns; column += width, panels += rows * width) {
      for_each_piece(weights.from(0, column), weights.column_stride != 1, rows, smaller(width, columns - column),
                     [&](const StoredMatrix<R>& piece, const Block& block) {
                       plain.pack(piece, block.rows, block.columns, width, panels + block.row * width + block.column);
                     });
    }
  }

  template <int Rows>
  static void dot_columns(const Matrix<R>& x, Index rows, const StoredMatrix<R>& weights, Index depth, Index columns,
                          R* sums, Index stride) {
    using Dot = DotQuantized<T, Lanes, Rows>;
    const Index offset = weights.template as<std::int8_t>().data - weights.scales->origin;
    Index done = (offset | weights.scales->group) % quantized_step == 0 ? depth & -quantized_step : 0;
    if (Dot::scales_sums && may_overflow_unscaled(x.data, done)) done = 0;
    if (done > 0) compiled<Dot>(x, rows, weights, done, columns, sums, stride);
    if (done == depth) return;
    for_each_piece(weights.from(done, 0), true, depth - done, columns, [&](const auto& piece, const Block& block) {
      for (Index row = 0; row < rows; ++row) {
        // The plain kernel writes past its last column, which here may be that of the next piece.
        R dots[piece_lines] = {};
        plain.dot_columns(x.from(row, done + block.row).data, piece, block.rows, block.columns, dots);
        for (Index i = 0; i < block.columns; ++i) sums[row * stride + block.column + i] += dots[i];
      }
    });
  }

  static void add_rows(const Matrix<R>& x, Index rows, const StoredMatrix<R>& weights, Index depth, Index columns,
                       R* sums, Index stride) {
    for_each_piece(weights, false, depth, columns, [&](const auto& piece, const Block& block) {
      for (Index row = 0; row < rows; ++row)
        plain.add_rows(x.from(row, block.row).data, piece, block.rows, block.columns,
                       sums + row * stride + block.column);
    });
  }

  template <typename Reader<R>::RowsProduct Product>
  static void of_one_row(const R* x, const StoredMatrix<R>& weights, Index depth, Index columns, R* sums) {
    Product({x, 0, 1}, 1, weights, depth, columns, sums, 0);
  }

 private:
  static constexpr Reader<R> plain = compile_reader<R, R, Target, Lanes>();
  /// A piece has whole vectors of lines, so that packing it pads none but the last.
  static constexpr Index piece_lines = tuning::widest_vector_lanes;

  template <class Loop>
  static constexpr auto compiled = [] {
    decltype(&Loop::run) function = nullptr;
    compile_into<Target, Loop>(function);
    return function;
  }();

  /// Whether a row is so large that the sum of its products with the values of one step might overflow.
  static bool may_overflow_unscaled(const R* x, Index depth) {
    constexpr R largest = std::numeric_limits<R>::max() / (128 * quantized_step);
    int found = 0;
    for (Index done = 0; done < depth; done += quantized_step) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < quantized_step; ++i) found |= math::abs(x[done + i]) > largest ? 1 : 0;
    }
    return found != 0;
  }

  static QuantizedLines lines_of(const StoredMatrix<R>& weights, bool by_columns, Index rows, Index columns) {
    const std::int8_t* first = weights.template as<std::int8_t>().data;
    if (by_columns) return {*weights.scales, first, weights.column_stride, columns, rows};
    return {*weights.scales, first, weights.row_stride, rows, columns};
  }

  /// Calls `visit(piece, block)` on dequantised pieces that cover a matrix, in the order in which that is stored.
  template <class Visit>
  static void for_each_piece(const StoredMatrix<R>& weights, bool by_columns, Index rows, Index columns,
                             const Visit& visit) {
    constexpr Index length = tuning::dequantized_piece_bytes / (piece_lines * Index{sizeof(R)});
    alignas(cache_line_bytes) R buffer[piece_lines * length];
    const StoredMatrix<R> by_rows{reinterpret_cast<const char*>(buffer), length, 1, &plain};
    const Block all = by_columns ? Block{0, columns, 0, rows} : Block{0, rows, 0, columns};
    for (Index line = 0; line < all.rows; line += piece_lines) {
      for (Index done = 0; done < all.columns; done += length) {
        const Block stored = all.rows_from(line, piece_lines).columns_from(done, length);
        const Block block = by_columns ? stored.transposed() : stored;
        compiled<DequantizeLines<T, Lanes>>(
            lines_of(weights.from(block.row, block.column), by_columns, block.rows, block.columns), buffer, length);
        visit(by_columns ? by_rows.transposed() : by_rows, block);
      }
    }
  }
};

template <class T, Isa Target, const Geometry& Tile>
constexpr Reader<Computed<T>> compile_quantized_reader() {
  using Functions = QuantizedReader<T, Target, Tile.vector_bytes / sizeof(Computed<T>)>;
  Reader<Computed<T>> reader{};
  reader.element_bytes = sizeof(std::int8_t);
  reader.converts = true;
  reader.pack = &Functions::pack;
  reader.dot_columns = &Functions::template of_one_row<&Functions::template dot_columns<1>>;
  reader.add_rows = &Functions::template of_one_row<&Functions::add_rows>;
  if constexpr (!std::same_as<T, double>) {
    reader.for_pairs = {&Functions::template dot_columns<2>, &Functions::add_rows};
    reader.for_fours = {&Functions::template dot_columns<4>, &Functions::add_rows};
  }
  return reader;
}

template <class T>
constexpr CastReaders<Computed<T>> compile_quantized_readers() {
  constexpr auto baseline = compile_quantized_reader<T, Isa::baseline, baseline_geometry>();
  if constexpr (has_clones) {
    return {{baseline, compile_quantized_reader<T, Isa::avx2, avx2_geometry>(),
             compile_quantized_reader<T, Isa::avx512, avx512_geometry>()}};
  } else {
    return {{baseline, baseline, baseline}};
  }
}

/// What reads quantised weights of type T.
template <class T>
inline constexpr CastReaders<Computed<T>> quantized_readers = compile_quantized_readers<T>();

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
