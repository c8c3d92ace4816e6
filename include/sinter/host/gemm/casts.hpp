#pragma once

// The readers of operands that are cast as a product reads them, and the kernels for several rows that some bring.
// Converting an element costs as much as multiplying it, so those kernels use each converted vector for Rows rows of x.
// A last, shorter group of rows repeats its last one, and `sums` has space for what that gives.

#include <cstring>

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/memory.hpp"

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
        add_grid(factors, lines, depth, sums + row * stride + column, stride, gap);
      }
    }
  }

 private:
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  /// The columns in a grid, whose sums then take half of the registers.
  static constexpr int together = (Lanes * sizeof(R) == avx512_geometry.vector_bytes ? 16 : 8) / Rows;

  SINTER_HOST_FN static void add_grid(const R* const (&factors)[Rows], const T* const (&lines)[together], Index depth,
                                      R* sums, Index stride, Index gap) {
    Vector partial[together * Rows];
    SINTER_UNROLL(16)
    for (int i = 0; i < together * Rows; ++i) partial[i] = Vector{};
    const Index whole = depth & -Lanes;
    for (Index done = 0; done < whole; done += Lanes) {
      Vector factor[Rows];
      SINTER_UNROLL(4)
      for (int r = 0; r < Rows; ++r) Lane::load(factor[r], factors[r] + done);
      SINTER_UNROLL(8)
      for (int i = 0; i < together; ++i) {
        Vector value;
        Lane::load(value, lines[i] + done);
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

/// Multiplies a few rows by a matrix that is cast, which it reads once.
template <class R>
void multiply_several_rows(const Kernels<R>& kernels, const Plan& plan, const Part<R, R>& part) {
  constexpr Index line_elements = cache_line_bytes / sizeof(R);
  const Index rows = part.block.rows;
  const Reader<R>& reader = *part.right.reader;
  const auto& products = pad_to(rows, 2) < pad_to(rows, 4) ? reader.for_pairs : reader.for_fours;
  const bool by_columns = part.right.is_by_columns(part.depth);
  const auto add_product = by_columns ? products.dot_columns : products.add_rows;
  // No sum takes more additions in a row than one in a tile does.
  const Index products_per_addition = by_columns ? kernels.machine.lanes : rows_together;
  const Index pass = smaller(part.depth, tuning::pass_depth * products_per_addition);
  // Rows that are an odd number of cache lines apart spread over all the sets of the cache.
  const Index left_stride = pad_to(pass, 2 * line_elements) + line_elements;
  const Index stride =
      pad_to(smaller(part.block.columns, tuning::several_rows_block_columns), 2 * line_elements) + line_elements;
  const Index sums_size = pad_to(rows, 4) * stride;
  const Scratch scratch((rows * left_stride + 2 * sums_size) * sizeof(R));
  R* const left = static_cast<R*>(scratch.data());
  R* const sums = left + rows * left_stride;
  R* const pass_sums = sums + sums_size;

  for (Index column = 0; column < part.block.columns; column += tuning::several_rows_block_columns) {
    const Block block = part.block.columns_from(column, tuning::several_rows_block_columns);
    for (Index done = 0; done < part.depth; done += pass) {
      const Index depth = smaller(pass, part.depth - done);
      if (column == 0 || pass < part.depth) part.left.from(block.row, done).pack(rows, depth, left_stride, left);
      R* const target = done == 0 ? sums : pass_sums;
      std::memset(target, 0, sums_size * sizeof(R));
      add_product({left, left_stride, 1}, rows, part.right.from(done, block.column), depth, block.columns, target,
                  stride);
      for (Index i = 0; done > 0 && i < rows * stride; ++i) sums[i] += pass_sums[i];
    }
    if (plan.swapped) {
      for (Index row = 0; row < rows; ++row) {
        kernels.write_sums(sums + row * stride, 1, part.out, block.rows_from(row, 1).transposed());
      }
    } else {
      kernels.write_sums(sums, stride, part.out, block);
    }
    part.report(plan.swapped ? block.transposed() : block);
  }
}

template <class T, Isa Target, int Lanes, class R>
constexpr void add_several_rows(Reader<R>& reader) {
  reader.multiply_several_rows = &multiply_several_rows<R>;
  compile_into<Target, DotColumnsForRows<T, R, Lanes, 2>>(reader.for_pairs.dot_columns);
  compile_into<Target, AddRowsForRows<T, R, Lanes, 2>>(reader.for_pairs.add_rows);
  compile_into<Target, DotColumnsForRows<T, R, Lanes, 4>>(reader.for_fours.dot_columns);
  compile_into<Target, AddRowsForRows<T, R, Lanes, 4>>(reader.for_fours.add_rows);
}

template <class T, class R, Isa Target, const Geometry& Tile>
constexpr Reader<R> compile_cast_reader() {
  constexpr int lanes = Tile.vector_bytes / sizeof(R);
  Reader<R> reader = compile_reader<T, R, Target, lanes>();
  if constexpr (Half<T> && std::same_as<R, float>) add_several_rows<T, Target, lanes>(reader);
  return reader;
}

/// Without clones, the baseline's reader also serves the wider kernels of an optimised file. It then leaves some of the
/// padding of a panel unset, which only reaches sums that are dropped.
template <class T, class R>
constexpr CastReaders<R> compile_cast_readers() {
  constexpr Reader<R> baseline = compile_cast_reader<T, R, Isa::baseline, baseline_geometry>();
  if constexpr (has_clones) {
    return {{baseline, compile_cast_reader<T, R, Isa::avx2, avx2_geometry>(),
             compile_cast_reader<T, R, Isa::avx512, avx512_geometry>()}};
  } else {
    return {{baseline, baseline, baseline}};
  }
}

/// What reads elements of type T as R.
template <class T, class R>
inline constexpr CastReaders<R> cast_readers = compile_cast_readers<T, R>();

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
