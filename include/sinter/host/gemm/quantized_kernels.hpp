#pragma once

#include <cstdint>

#include "sinter/core/math/basic.hpp"
#include "sinter/host/gemm/stored.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/vectors.hpp"

// The two kernels that read quantised values: one dequantises them, and one multiplies a few rows by them.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// The values that a kernel takes at once, with one scale: a group of the usual size.
inline constexpr Index quantized_step = 32;

/// The scale of a quantised value, and how many values have it from that one on.
template <class R>
struct ScaleOfValue {
  SINTER_HOST_FN ScaleOfValue(const GroupScales& all, const std::int8_t* value)
      : scale(static_cast<const R*>(all.scales) + (value - all.origin) / all.group),
        remaining(all.group - (value - all.origin) % all.group) {}

  const R* scale;
  Index remaining;
};

/// Runs of quantised values, each of which is contiguous.
struct QuantizedLines {
  const GroupScales& scales;
  const std::int8_t* first;
  Index stride;
  Index count;
  Index length;
};

inline namespace SINTER_HOST_LOOPS {

/// Turns values into weights of type T, which as operands of a 16-bit product are rounded to 16 bits.
template <class T, int Lanes, class Vector>
SINTER_HOST_FN void scale_weights(Vector& weights, Computed<T> scale) {
  weights *= scale;
  if constexpr (std::same_as<T, bfloat16>) {
    // No weight is NaN, so rounding is only a carry into the upper half.
    typename Simd<std::uint32_t, Lanes>::Vector bits;
    __builtin_memcpy(&bits, &weights, sizeof bits);
    bits = (bits + 0x7fffU + (bits >> 16U & 1U)) & 0xffff0000U;
    __builtin_memcpy(&weights, &bits, sizeof bits);
  } else if constexpr (std::same_as<T, float16> && spells_conversions && Lanes >= 8) {
    typename Simd<std::uint16_t, Lanes>::Vector bits;
    asm("vcvtps2ph $0, %1, %0" : "=v"(bits) : "v"(weights));
    asm("vcvtph2ps %1, %0" : "=v"(weights) : "v"(bits));
  } else if constexpr (Half<T>) {
    T rounded[Lanes];
    Simd<float, Lanes>::store(rounded, weights);
    Simd<float, Lanes>::load(weights, rounded);
  }
}

/// Writes lines of weights of type T, `pitch` apart, in the type of the sums.
template <class T, int Lanes>
struct DequantizeLines {
  using R = Computed<T>;

  SINTER_HOST_FN static void run(const QuantizedLines& lines, R* to, Index pitch) {
    const Index length = lines.length;
    const Index group = lines.scales.group;
    for (Index line = 0; line < lines.count; ++line, to += pitch) {
      const std::int8_t* from = lines.first + line * lines.stride;
      const Index ahead = tuning::lines_prefetched_ahead * lines.stride;
      auto [scale, remaining] = ScaleOfValue<R>(lines.scales, from);
      for (Index done = 0; done < length; done += remaining, remaining = group, ++scale) {
        prefetch(address_of(from, done + ahead));
        const R factor = *scale;
        const Index end = smaller(done + remaining, length);
        Index next = done;
        for (; next + quantized_step <= end; next += quantized_step) {
          SINTER_UNROLL(16)
          for (int v = 0; v < quantized_step; v += Lanes) run_columns<Lanes>(next + v, from, factor, to);
        }
        if (next < end) cover_columns<DequantizeLines, Lanes>(end - next, from + next, factor, to + next);
      }
    }
  }

  template <int Width>
  SINTER_HOST_FN static void run_columns(Index column, const std::int8_t* from, R scale, R* to) {
    typename Simd<R, Width>::Vector weights;
    Simd<R, Width>::load(weights, from + column);
    scale_weights<T, Width>(weights, scale);
    Simd<R, Width>::store(to + column, weights);
  }
};

/// sums += x @ weights, for contiguous columns of weights of type T: a grid of dot products at once. The depth, the
/// group and the place of the first value are multiples of `quantized_step`.
template <class T, int Lanes, int Rows>
struct DotQuantized {
  using R = Computed<T>;
  /// One row is bound by converting its weights, so it saves their multiplications and scales a sum of products.
  static constexpr bool scales_sums = Rows == 1 && !Half<T>;

  SINTER_HOST_FN static void run(const Matrix<R>& x, Index rows, const StoredMatrix<R>& weights, Index depth,
                                 Index columns, R* sums, Index stride) {
    const Matrix<std::int8_t> values = weights.template as<std::int8_t>();
    const ScaleOfValue<R> first(*weights.scales, values.data);
    const Index group = weights.scales->group;
    const Index scales_apart = values.column_stride / group;
    // Each dot product stays within its own share of the columns, and so reads one long run, which prefetchers follow.
    const Index gap = divide_up(columns, together);
    for (Index column = 0; column < gap; ++column) {
      for (Index row = 0; row < rows; row += Rows) {
        // The last grids may repeat a column or a row; `sums` has space for their results.
        Grid grid;
        SINTER_UNROLL(4)
        for (int i = 0; i < together; ++i) {
          const Index own = smaller(column + i * gap, columns - 1);
          grid.values[i] = values.from(0, own).data;
          grid.scales[i] = first.scale + own * scales_apart;
        }
        SINTER_UNROLL(4)
        for (int r = 0; r < Rows; ++r) grid.factors[r] = x.from(smaller(row + r, rows - 1), 0).data;
        add_grid(grid, depth, first.remaining, group, sums + row * stride + column, stride, gap);
      }
    }
  }

 private:
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;
  /// The columns in a grid, whose sums then take half of the registers.
  static constexpr int together = Rows == 4 ? 2 : 4;
  static constexpr int cells = together * Rows;

  struct Grid {
    const std::int8_t* values[together];
    const R* scales[together];
    const R* factors[Rows];
  };

  SINTER_HOST_FN static void add_grid(const Grid& grid, Index depth, Index end_of_group, Index group, R* sums,
                                      Index stride, Index gap) {
    Vector partial[cells];
    SINTER_UNROLL(8)
    for (int cell = 0; cell < cells; ++cell) partial[cell] = Vector{};
    for (Index done = 0, scale = 0; done < depth;) {
      add_step(partial, grid, done, scale);
      done += quantized_step;
      const bool ends_group = done == end_of_group;
      end_of_group += ends_group ? group : 0;
      scale += ends_group ? 1 : 0;
    }
    SINTER_UNROLL(8)
    for (int cell = 0; cell < cells; ++cell)
      sums[cell % Rows * stride + cell / Rows * gap] += sum_of<Lanes>(partial[cell]);
  }

  /// The columns take turns, so that an instruction seldom waits for the one before it.
  SINTER_HOST_FN static void add_step(Vector (&partial)[cells], const Grid& grid, Index done, Index scale) {
    [[maybe_unused]] Vector unscaled[together];
    SINTER_UNROLL(16)
    for (int next = 0; next < quantized_step; next += Lanes) {
      Vector factors[Rows];
      SINTER_UNROLL(4)
      for (int r = 0; r < Rows; ++r) Lane::load(factors[r], grid.factors[r] + done + next);
      SINTER_UNROLL(4)
      for (int i = 0; i < together; ++i) {
        Vector weights;
        Lane::load(weights, grid.values[i] + done + next);
        if constexpr (scales_sums) {
          unscaled[i] = next == 0 ? weights * factors[0] : unscaled[i] + weights * factors[0];
        } else {
          scale_weights<T, Lanes>(weights, grid.scales[i][scale]);
          SINTER_UNROLL(4)
          for (int r = 0; r < Rows; ++r) partial[i * Rows + r] += weights * factors[r];
        }
      }
    }
    if constexpr (scales_sums) {
      SINTER_UNROLL(4)
      for (int i = 0; i < together; ++i) partial[i] += unscaled[i] * grid.scales[i][scale];
    }
  }

  template <int Width, class Wide>
  SINTER_HOST_FN static R sum_of(const Wide& lanes) {
    if constexpr (Width == 1) {
      return lanes;
    } else {
      typename Simd<R, Width / 2>::Vector halves[2];
      __builtin_memcpy(halves, &lanes, sizeof halves);
      return sum_of<Width / 2>(halves[0] + halves[1]);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
