#pragma once

// A few rows times a small matrix, as in a policy that acts on one state. Such a product is over in the time that
// blocking would take to start, so one kernel does all of it, from the operands as they lie to the finished result.

#include <array>
#include <cstdint>

#include "sinter/core/strict_float.hpp"
#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/lane_totals.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/recording.hpp"
#include "sinter/lower/gemm_call.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// x @ matrix, for contiguous rows of x.
template <class R>
struct SmallRows {
  Matrix<R> x;
  Matrix<R> matrix;
  Index rows;
  Index depth;
  Index columns;
  Output<R> out;
  /// For the columns that fill no vector.
  BlockWriter<R> write_block;
};

inline namespace SINTER_HOST_LOOPS {

/// For a matrix whose columns are contiguous, and at least Lanes long. It takes Lanes dot products at once, and adds up
/// the lanes of all of them together.
template <class R, int Lanes>
struct SmallDots {
  SINTER_HOST_FN static void run(const void* erased) {
    const auto& work = *static_cast<const SmallRows<R>*>(erased);
    for (Index row = 0; row < work.rows; ++row) {
      const R* x = work.x.data + row * work.x.row_stride;
      Index column = 0;
      for (; column + Lanes <= work.columns; column += Lanes) {
        Vector sums[Lanes];
        multiply(sums, work, x, column, Lanes);
        LaneTotals<R, Lanes>::add(sums);
        Vector tile[1][1] = {{sums[0]}};
        write_tile<Lanes>(tile, work.out, row, column);
      }
      for (; column < work.columns; column += group) {
        const Index count = smaller(group, work.columns - column);
        Vector sums[group];
        multiply(sums, work, x, column, count);
        LaneTotals<R, Lanes>::add(sums);
        R totals[Lanes];
        Lane::store(totals, sums[0]);
        work.write_block(totals, 0, work.out, {row, 1, column, count});
      }
    }
  }

 private:
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  using Bits = std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>;
  using Mask = typename Simd<Bits, Lanes>::Vector;
  static constexpr int group = LaneTotals<R, Lanes>::group;

  static constexpr auto zeros_then_ones = [] {
    std::array<Bits, 2 * std::size_t{Lanes}> bits{};
    for (std::size_t lane = Lanes; lane < bits.size(); ++lane) bits[lane] = -1;
    return bits;
  }();

  /// Dot products past the first `count` repeat a column.
  template <int Count>
  SINTER_HOST_FN static void multiply(Vector (&sums)[Count], const SmallRows<R>& work, const R* x, Index column,
                                      Index count) {
    const Index stride = work.matrix.column_stride;
    const R* const first = work.matrix.data + column * stride;
    const Index depth = work.depth;
    Vector factors;
    Vector values;
    Lane::load(factors, x);
    const R* line = first;
    SINTER_UNROLL(16)
    for (int i = 0; i < Count; ++i) {
      Lane::load(values, next_line(line, i + 1 < count ? stride : 0));
      sums[i] = values * factors;
    }
    Index done = Lanes;
    for (; done + Lanes <= depth; done += Lanes) {
      Lane::load(factors, x + done);
      line = first + done;
      SINTER_UNROLL(16)
      for (int i = 0; i < Count; ++i) {
        Lane::load(values, next_line(line, i + 1 < count ? stride : 0));
        sums[i] += values * factors;
      }
    }
    if (done == depth) return;
    // The last vector overlaps the one before. Both sides are masked, since zero times infinity would be NaN.
    Mask is_new;
    __builtin_memcpy(&is_new, zeros_then_ones.data() + depth - done, sizeof is_new);
    load_masked(factors, x + depth - Lanes, is_new);
    line = first + depth - Lanes;
    SINTER_UNROLL(16)
    for (int i = 0; i < Count; ++i) {
      load_masked(values, next_line(line, i + 1 < count ? stride : 0), is_new);
      sums[i] += values * factors;
    }
  }

  /// The pointer is hidden from the compiler, which would otherwise keep one for each line, and so spill them.
  SINTER_HOST_FN static const R* next_line(const R*& line, Index stride) {
    asm("" : "+r"(line));
    const R* const current = line;
    line = reinterpret_cast<const R*>(address_of(line, stride));  // NOLINT(performance-no-int-to-ptr)
    return current;
  }

  SINTER_HOST_FN static void load_masked(Vector& values, const R* from, const Mask& mask) {
    Mask bits;
    __builtin_memcpy(&bits, from, sizeof bits);
    bits &= mask;
    __builtin_memcpy(&values, &bits, sizeof bits);
  }
};

/// For a matrix whose rows are contiguous, and at least Lanes long.
template <class R, int Lanes>
struct SmallScaledRows {
  SINTER_HOST_FN static void run(const void* erased) {
    const auto& work = *static_cast<const SmallRows<R>*>(erased);
    constexpr int vectors = 4;
    for (Index row = 0; row < work.rows; ++row) {
      Index column = 0;
      for (; column + vectors * Lanes <= work.columns; column += vectors * Lanes) write<vectors>(column, work, row);
      for (; column + Lanes <= work.columns; column += Lanes) write<1>(column, work, row);
      if (column == work.columns) continue;
      // The last vector overlaps the one before, whose results may be its addend. So only its new lanes are written.
      R sums[Lanes];
      Vector last[1][1];
      add(last, work.columns - Lanes, work, row);
      Simd<R, Lanes>::store(sums, last[0][0]);
      work.write_block(sums + Lanes - (work.columns - column), 0, work.out, {row, 1, column, work.columns - column});
    }
  }

 private:
  using Vector = typename Simd<R, Lanes>::Vector;

  template <int Vectors>
  SINTER_HOST_FN static void write(Index column, const SmallRows<R>& work, Index row) {
    Vector sums[1][Vectors];
    add(sums, column, work, row);
    write_tile<Lanes>(sums, work.out, row, column);
  }

  /// Alternate rows go into sums of their own, so that fewer additions wait for the one before.
  template <int Vectors>
  SINTER_HOST_FN static void add(Vector (&sums)[1][Vectors], Index column, const SmallRows<R>& work, Index row) {
    const R* x = work.x.data + row * work.x.row_stride;
    const Matrix<R> matrix = work.matrix.from(0, column);
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[0][v] = Vector{};
    Vector others[Vectors] = {};
    const auto add_row = [&](Vector(&to)[Vectors], Index i) __attribute__((always_inline)) {
      SINTER_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        Vector values;
        Simd<R, Lanes>::load(values, matrix.data + i * matrix.row_stride + v * Lanes);
        to[v] += values * x[i];
      }
    };
    Index done = 0;
    for (; done + 2 <= work.depth; done += 2) {
      add_row(sums[0], done);
      add_row(others, done + 1);
    }
    if (done < work.depth) add_row(sums[0], done);
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[0][v] += others[v];
  }
};

/// Null where there is none. Only processors with FMA have them, since each costs compile time.
template <class R>
WorkFunction small_rows_kernel([[maybe_unused]] bool by_columns, [[maybe_unused]] Index contiguous) {
  if constexpr (has_clones) {
    constexpr int lanes = 64 / sizeof(R);
    if (isa() == Isa::baseline) return nullptr;
    if (isa() == Isa::avx512 && contiguous >= lanes) {
      return by_columns ? &run_avx512<SmallDots<R, lanes>, const void*>
                        : &run_avx512<SmallScaledRows<R, lanes>, const void*>;
    }
    if (contiguous >= lanes / 2) {
      return by_columns ? &run_avx2<SmallDots<R, lanes / 2>, const void*>
                        : &run_avx2<SmallScaledRows<R, lanes / 2>, const void*>;
    }
    if (by_columns && contiguous >= lanes / 4) return &run_avx2<SmallDots<R, lanes / 4>, const void*>;
  }
  return nullptr;
}

/// Submits a call without casts or batches, if it is of this kind.
template <class R>
bool try_small_rows(const GemmCall& call) {
  const auto matrix_of = [](const Matrices& x) {
    return Matrix<R>{static_cast<const R*>(x.data), x.row_stride, x.column_stride};
  };
  SmallRows<R> work{matrix_of(call.a),
                    matrix_of(call.b),
                    call.m,
                    call.k,
                    call.n,
                    output_of<R>(call, 0, 0),
                    best_kernels<R>().write_block};
  const Output<R>& out = work.out;
  // A packed column of results is a row of the transposed product.
  if (call.n == 1 && out.d_stride == 1 && out.bias == nullptr && (out.c == nullptr || out.c_stride == 1))
    work = {work.matrix.transposed(), work.x.transposed(), 1, call.k, call.m, out, work.write_block};
  const bool by_columns = work.matrix.row_stride == 1 && (work.matrix.column_stride != 1 || work.columns == 1);
  if (work.rows > (by_columns ? tuning::most_small_dot_rows : tuning::most_small_scaled_rows) ||
      work.x.column_stride != 1 || call.k > tuning::longest_sum ||
      call.k * work.columns * Index{sizeof(R)} > tuning::small_matrix_bytes) {
    return false;
  }
  const WorkFunction kernel = small_rows_kernel<R>(by_columns, by_columns ? call.k : work.columns);
  if (kernel != nullptr) submit(kernel, &kept(work));
  return kernel != nullptr;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
