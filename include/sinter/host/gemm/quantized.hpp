#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/quantized_kernels.hpp"
#include "sinter/host/memory.hpp"

// The reader of quantised weights. But for one row of floats, it dequantises a piece that fits the first cache, and
// hands that to the reader of plain elements.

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
      dequantize(lines_of(weights, false, rows, columns), panels, width);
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

  static void dot_columns(const R* x, const StoredMatrix<R>& weights, Index depth, Index columns, R* sums) {
    Index done = 0;
    if constexpr (std::same_as<T, float>) {
      const Index offset = weights.template as<std::int8_t>().data - weights.scales->origin;
      done = (offset | weights.scales->group) % Dot::step == 0 ? depth & -Dot::step : 0;
      if (done > 0) {
        const Scratch reordered(static_cast<std::size_t>(done) * sizeof(float));
        dot_in_place(x, static_cast<float*>(reordered.data()), weights, done, columns, sums, &dot_pieces);
      }
    }
    if (done < depth) dot_pieces(x + done, weights.from(done, 0), depth - done, columns, sums);
  }

  static void add_rows(const R* x, const StoredMatrix<R>& weights, Index depth, Index columns, R* sums) {
    for_each_piece(weights, false, depth, columns, [&](const StoredMatrix<R>& piece, const Block& block) {
      plain.add_rows(x + block.row, piece, block.rows, block.columns, sums + block.column);
    });
  }

 private:
  /// A wider vector would span two groups of the usual size, so AVX-512 runs the kernel of AVX2.
  using Dot = DotQuantized<(Lanes < 8 ? Lanes : 8)>;

  template <Isa For, class Loop, class... Args>
  static constexpr auto compiled(void (* /*signature*/)(Args...)) {
    void (*function)(Args...) = nullptr;
    compile_into<For, Loop>(function);
    return function;
  }

  static constexpr Reader<R> plain = compile_reader<R, R, Target, Lanes>();

  static void dequantize(const QuantizedLines& lines, R* to, Index pitch) {
    using Loop = DequantizeLines<T, Lanes>;
    constexpr auto kernel = compiled<Target, Loop>(decltype(&Loop::run){});
    kernel(lines, to, pitch);
  }

  template <class... Args>
  static void dot_in_place(const Args&... args) {
    constexpr auto kernel = compiled<(Target == Isa::avx512 ? Isa::avx2 : Target), Dot>(decltype(&Dot::run){});
    kernel(args...);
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
    constexpr Index lines = tuning::widest_vector_lanes;
    constexpr Index length = tuning::dequantized_piece_bytes / (lines * Index{sizeof(R)});
    alignas(cache_line_bytes) R buffer[lines * length];
    const StoredMatrix<R> by_rows{reinterpret_cast<const char*>(buffer), length, 1, &plain};
    const Block all = by_columns ? Block{0, columns, 0, rows} : Block{0, rows, 0, columns};
    for (Index line = 0; line < all.rows; line += lines) {
      for (Index done = 0; done < all.columns; done += length) {
        const Block stored = all.rows_from(line, lines).columns_from(done, length);
        const Block block = by_columns ? stored.transposed() : stored;
        dequantize(lines_of(weights.from(block.row, block.column), by_columns, block.rows, block.columns), buffer,
                   length);
        visit(by_columns ? by_rows.transposed() : by_rows, block);
      }
    }
  }

  static void dot_pieces(const R* x, const StoredMatrix<R>& weights, Index depth, Index columns, R* sums) {
    for_each_piece(weights, true, depth, columns, [&](const StoredMatrix<R>& piece, const Block& block) {
      // The plain kernel writes past its last column, which here may be another's.
      R dots[tuning::widest_vector_lanes] = {};
      plain.dot_columns(x + block.row, piece, block.rows, block.columns, dots);
      for (Index i = 0; i < block.columns; ++i) sums[block.column + i] += dots[i];
    });
  }
};

template <class T, Isa Target, const Geometry& Tile>
constexpr Reader<Computed<T>> compile_quantized_reader() {
  using Functions = QuantizedReader<T, Target, Tile.vector_bytes / sizeof(Computed<T>)>;
  Reader<Computed<T>> reader{};
  reader.element_bytes = sizeof(std::int8_t);
  reader.converts = true;
  reader.pack = &Functions::pack;
  reader.dot_columns = &Functions::dot_columns;
  reader.add_rows = &Functions::add_rows;
  return reader;
}

template <class T>
constexpr CastReaders<Computed<T>> compile_quantized_readers() {
  static_assert(std::endian::native == std::endian::little || never<T>,
                "sinter: products of quantised weights need a little-endian CPU; use eval(quantize(w))");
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
