#pragma once

#include <cstdint>

#include "sinter/core/math/basic.hpp"
#include "sinter/host/gemm/stored.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/vectors.hpp"

// The two kernels that read quantised values: one dequantises them, and one multiplies a row by them.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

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
        for (; next + unrolled * Lanes <= end; next += unrolled * Lanes) {
          SINTER_UNROLL(4)
          for (int v = 0; v < unrolled; ++v) run_columns<Lanes>(next + v * Lanes, from, factor, to);
        }
        if (next < end) cover_columns<DequantizeLines, Lanes>(end - next, from + next, factor, to + next);
      }
    }
  }

  template <int Width>
  SINTER_HOST_FN static void run_columns(Index column, const std::int8_t* from, R scale, R* to) {
    typename Simd<R, Width>::Vector weights;
    Simd<R, Width>::load(weights, from + column);
    weights *= scale;
    if constexpr (Half<T>) {
      // An operand of a 16-bit product is rounded to 16 bits.
      T rounded[Width];
      Simd<R, Width>::store(rounded, weights);
      Simd<R, Width>::load(weights, rounded);
    }
    Simd<R, Width>::store(to + column, weights);
  }

 private:
  /// The vectors in a group of the usual size.
  static constexpr int unrolled = Lanes > 8 ? 2 : 4;
};

/// sums += x @ weights, for contiguous columns of float weights, at the speed of memory.
///
/// Widening each byte and scaling it would be too slow for that. So a vector of bytes is taken as words, whose four
/// bytes are moved to the top in turn, x is reordered to match, and the scale is applied once to the sum of the four.
template <int Lanes>
struct DotQuantized {
  /// The values in one vector. The depth, the group and the place of the first value must be multiples of it.
  static constexpr Index step = Index{4} * Lanes;
  using AddColumn = void (*)(const float* x, const StoredMatrix<float>& column, Index depth, Index columns, float* sum);

  /// `reordered` has room for x. `add_column` takes over for a sum that overflows only because its bytes were moved up.
  SINTER_HOST_FN static void run(const float* x, float* reordered, const StoredMatrix<float>& weights, Index depth,
                                 Index columns, float* sums, AddColumn add_column) {
    reorder(x, depth, reordered);
    const Matrix<std::int8_t> values = weights.as<std::int8_t>();
    const Index group = weights.scales->group;
    const ScaleOfValue<float> first(*weights.scales, values.data);
    const Index scales_apart = values.column_stride / group;
    // Each dot product stays within its own share of the columns, and so reads one long run, which prefetchers follow.
    const Index gap = divide_up(columns, together);
    for (Index column = 0; column < gap; ++column) {
      // The last dot products may repeat a column; `sums` has space for their results.
      const std::int8_t* lines[together];
      const float* scales[together];
      Vector partial[together];
      SINTER_UNROLL(4)
      for (int i = 0; i < together; ++i) {
        const Index own = smaller(column + i * gap, columns - 1);
        lines[i] = values.from(0, own).data;
        scales[i] = first.scale + own * scales_apart;
        partial[i] = Vector{};
      }
      Index end_of_group = first.remaining;
      for (Index done = 0, scale = 0; done < depth;) {
        Vector factors[4];
        SINTER_UNROLL(4)
        for (int byte = 0; byte < 4; ++byte) Lane::load(factors[byte], reordered + done + byte * Lanes);
        SINTER_UNROLL(4)
        for (int i = 0; i < together; ++i) add_step(partial[i], factors, lines[i] + done, scales[i][scale]);
        done += step;
        if (done == end_of_group) {
          end_of_group += group;
          ++scale;
        }
      }
      float dots[together];
      add_lanes(partial, dots);
      SINTER_UNROLL(4)
      for (int i = 0; i < together; ++i) {
        if (__builtin_expect(math::isfinite(dots[i]), true)) {
          sums[column + i * gap] += dots[i] * from_top_byte;
        } else if (column + i * gap < columns) {
          add_column(x, weights.from(0, column + i * gap), depth, 1, sums + column + i * gap);
        }
      }
    }
  }

 private:
  using Lane = Simd<float, Lanes>;
  using Vector = typename Lane::Vector;
  using Words = typename Simd<std::uint32_t, Lanes>::Vector;
  using Four = Simd<float, 4>;

  /// This many dot products share each load of x. Their sums, x and the constants then fill the registers.
  static constexpr int together = 4;
  static constexpr float from_top_byte = 0x1p-24F;

  /// Within each step, puts together the elements that meet the same byte of their words.
  SINTER_HOST_FN static void reorder(const float* x, Index depth, float* reordered) {
    for (Index done = 0; done < depth; done += 16) {
      typename Four::Vector square[4];
      SINTER_UNROLL(4)
      for (int word = 0; word < 4; ++word) Four::load(square[word], x + done + 4 * word);
      Square<float, 4>::transpose(square);
      float* const to = reordered + (done & -step) + (done & (step - 1)) / 4;
      SINTER_UNROLL(4)
      for (int byte = 0; byte < 4; ++byte) Four::store(to + byte * Lanes, square[byte]);
    }
  }

  /// One byte of each word, as a signed number times 2^24.
  template <unsigned Byte>
  SINTER_HOST_FN static void extract(Vector& value, const Words& words) {
    Words top = words << (24 - 8 * Byte);
    if constexpr (spells_conversions && Lanes == 8 && (Byte == 1 || Byte == 2)) {
      // One shuffle does the work of a shift and a mask. A source with its high bit set gives 0.
      const Words sources = (Words{0, 4, 8, 12, 0, 4, 8, 12} + Byte) << 24U | 0x808080U;
      asm("vpshufb %2, %1, %0" : "=x"(top) : "x"(words), "xm"(sources));
    } else if constexpr (Byte > 0) {
      top &= 0xff000000U;
    }
    using Signed = typename Simd<std::int32_t, Lanes>::Vector;
    value = __builtin_convertvector(__builtin_convertvector(top, Signed), Vector);
  }

  SINTER_HOST_FN static void add_step(Vector& partial, const Vector (&factors)[4], const std::int8_t* from,
                                      float scale) {
    prefetch(address_of(from, tuning::quantized_prefetch_bytes));
    Words words;
    __builtin_memcpy(&words, from, sizeof words);
    Vector value[4];
    extract<0>(value[0], words);
    extract<1>(value[1], words);
    extract<2>(value[2], words);
    extract<3>(value[3], words);
    Vector sum = value[3] * factors[3];
    SINTER_UNROLL(3)
    for (int byte = 0; byte < 3; ++byte) sum += value[byte] * factors[byte];
    partial += sum * scale;
  }

  SINTER_HOST_FN static void add_lanes(const Vector (&partial)[together], float (&dots)[together]) {
    typename Four::Vector square[together];
    SINTER_UNROLL(4)
    for (int i = 0; i < together; ++i) {
      typename Four::Vector parts[Lanes / 4];
      __builtin_memcpy(parts, &partial[i], sizeof parts);
      square[i] = parts[0];
      if constexpr (Lanes == 8) square[i] += parts[1];
    }
    Square<float, 4>::transpose(square);
    Four::store(dots, (square[0] + square[1]) + (square[2] + square[3]));
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
