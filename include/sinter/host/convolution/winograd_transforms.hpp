#pragma once

#include "sinter/core/math.hpp"
#include "sinter/host/convolution/correlation.hpp"
#include "sinter/host/vectors.hpp"

// The three transforms of Winograd's F(4 x 4, 3 x 3), with lanes along the channels. It evaluates at 0, infinity, +-5/8
// and +-3/2, which rounds less than the textbook's +-1 and +-2.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution::winograd {

/// A tile has `side` results along each axis, which come from `points` cells and as many products.
inline constexpr int side = 4;
inline constexpr int points = 6;
inline constexpr int products = points * points;
inline constexpr int taps = 9;
inline constexpr int lanes = 8;

/// Channels are transformed, and output channels are multiplied, in panels of this many: one cache line.
inline constexpr int panel = 2 * lanes;
/// From the transformed filters of one input channel to those of the next: an odd number of lines.
inline constexpr int filters_stride = (products + 1) * panel;

/// The tiles of one image of a block, for a panel of channels.
struct Tiles {
  /// The results of that image, of which the last tiles may have too many.
  Index rows;
  Index columns;
  /// [row, column, channel], packed: the cells under all the tiles, or the results.
  float* image;
  /// [product, tile, channel].
  float* transformed;
  Index product_stride;
  Index tile_stride;
};

/// The filters of up to a panel of outputs, to be transformed into [input, product, output].
struct Filters {
  Strided<float> weights;
  Index outputs;
  Index inputs;
  float* transformed;
};

inline namespace SINTER_HOST_LOOPS {

/// The transforms along one axis, on elements that lie `From` and `To` apart.
struct Line {
  using Lane = Simd<float, lanes>;
  using Vector = Lane::Vector;

  template <int From, int To>
  SINTER_HOST_FN static void of_cells(const Vector* d, Vector* out) {
    const Vector near_even = d[4 * From] - d[2 * From] * b2;
    const Vector near_odd = d[3 * From] - d[From] * b2;
    const Vector far_even = d[4 * From] - d[2 * From] * a2;
    const Vector far_odd = d[3 * From] - d[From] * a2;
    out[0] = d[4 * From] - d[2 * From] * (a2 + b2) + d[0] * (a2 * b2);
    out[To] = near_even + near_odd * a;
    out[2 * To] = near_even - near_odd * a;
    out[3 * To] = far_even + far_odd * b;
    out[4 * To] = far_even - far_odd * b;
    out[5 * To] = d[5 * From] - d[3 * From] * (a2 + b2) + d[From] * (a2 * b2);
  }

  template <int From, int To>
  SINTER_HOST_FN static void of_taps(const Vector* g, Vector* out) {
    const Vector near_even = g[0] + g[2 * From] * a2;
    const Vector far_even = g[0] + g[2 * From] * b2;
    out[0] = g[0];
    out[To] = near_even + g[From] * a;
    out[2 * To] = near_even - g[From] * a;
    out[3 * To] = far_even + g[From] * b;
    out[4 * To] = far_even - g[From] * b;
    out[5 * To] = g[2 * From];
  }

  /// It has the divisors of the interpolation, which would cost more in the transform of the weights.
  template <int From, int To>
  SINTER_HOST_FN static void of_products(const Vector* m, Vector* out) {
    constexpr float near = 1 / (2 * a2 * (a2 - b2));
    constexpr float far = 1 / (2 * b2 * (b2 - a2));
    const Vector near_even = m[From] + m[2 * From];
    const Vector near_odd = m[From] - m[2 * From];
    const Vector far_even = m[3 * From] + m[4 * From];
    const Vector far_odd = m[3 * From] - m[4 * From];
    out[0] = m[0] * (1 / (a2 * b2)) + near_even * near + far_even * far;
    out[To] = near_odd * (near * a) + far_odd * (far * b);
    out[2 * To] = near_even * (near * a2) + far_even * (far * b2);
    out[3 * To] = m[5 * From] + near_odd * (near * a2 * a) + far_odd * (far * b2 * b);
  }

 private:
  static constexpr float a = 0.625F;
  static constexpr float b = 1.5F;
  static constexpr float a2 = a * a;
  static constexpr float b2 = b * b;
};

struct TransformCells : Line {
  SINTER_HOST_FN static void run(const Tiles* given) {
    const Tiles tiles = *given;
    const Index pitch = (round_up(tiles.columns, side) + 2) * panel;
    float* to = tiles.transformed;
    for (Index row = 0; row < tiles.rows; row += side) {
      for (Index column = 0; column < tiles.columns; column += side, to += tiles.tile_stride) {
        const float* from = tiles.image + row * pitch + column * panel;
        for (Index channel = 0; channel < panel; channel += lanes) {
          tile(from + channel, pitch, to + channel, tiles.product_stride);
        }
      }
    }
  }

 private:
  SINTER_HOST_FN static void tile(const float* from, Index pitch, float* to, Index product_stride) {
    Vector half_done[products];
    Vector line[points];
    for (int i = 0; i < points; ++i, from += pitch) {
      SINTER_UNROLL(6)
      for (int j = 0; j < points; ++j) Lane::load(line[j], from + j * panel);
      of_cells<1, points>(line, half_done + i);
    }
    for (int j = 0; j < points; ++j) {
      of_cells<1, 1>(half_done + j * points, line);
      SINTER_UNROLL(6)
      for (int i = 0; i < points; ++i, to += product_stride) Lane::store(to, line[i]);
    }
  }
};

/// Like the cells', its products go column by column.
struct TransformFilters : Line {
  SINTER_HOST_FN static void run(const Filters* given) {
    Filters filters = *given;
    for (Index done = 0; done < filters.inputs; done += gathered_inputs) {
      const Index count = smaller(gathered_inputs, filters.inputs - done);
      Vector gathered[panel / lanes][gathered_inputs][taps];
      for (int half = 0; half < panel / lanes; ++half) gather(filters, half * lanes, {done, count}, gathered[half]);
      for (Index input = 0; input < count; ++input, filters.transformed += filters_stride) {
        for (int half = 0; half < panel / lanes; ++half)
          filter(gathered[half][input], filters.transformed + half * lanes);
      }
    }
  }

 private:
  /// The taps of this many inputs are gathered first, in a loop of their own, as the transform needs all registers.
  static constexpr int gathered_inputs = 16;

  /// Spare lanes repeat the last filter.
  SINTER_HOST_FN static void gather(const Filters& filters, Index first_output, Range inputs, Vector (*to)[taps]) {
    const Index* strides = filters.weights.strides;
    const float* first[lanes];
    SINTER_UNROLL(8)
    for (int i = 0; i < lanes; ++i)
      first[i] = filters.weights.from(smaller(first_output + i, filters.outputs - 1), inputs.first, 0, 0);
    const Index step = strides[2] == 3 * strides[3] ? strides[3] : 0;
    if (step == 1) {
      for (Index i = 0; i < inputs.count; ++i) transpose<1>(to[i], first, i * strides[1]);
    } else if (step == -1) {
      for (Index i = 0; i < inputs.count; ++i) transpose<-1>(to[i], first, i * strides[1]);
    } else {
      for (int tap = 0; tap < taps; ++tap) {
        const Index offset = tap / 3 * strides[2] + tap % 3 * strides[3];
        for (Index i = 0; i < inputs.count; ++i) pick(to[i][tap], first, offset + i * strides[1]);
      }
    }
  }

  SINTER_HOST_FN static void pick(Vector& tap, const float* const (&first)[lanes], Index offset) {
    const Vector picked = {first[0][offset], first[1][offset], first[2][offset], first[3][offset],
                           first[4][offset], first[5][offset], first[6][offset], first[7][offset]};
    tap = picked;
  }

  /// Eight of nine taps that are neighbours in memory are one square.
  template <int Step>
  SINTER_HOST_FN static void transpose(Vector (&g)[taps], const float* const (&first)[lanes], Index offset) {
    Vector square[lanes];
    SINTER_UNROLL(8)
    for (int i = 0; i < lanes; ++i) Lane::load(square[i], first[i] + offset - (Step < 0 ? lanes - 1 : 0));
    Square<float, lanes>::transpose(square);
    SINTER_UNROLL(8)
    for (int i = 0; i < lanes; ++i) g[Step < 0 ? lanes - 1 - i : i] = square[i];
    pick(g[lanes], first, offset + Step * lanes);
  }

  /// Each column computes its own part of the transforms of the rows, and the compiler drops the rest.
  SINTER_HOST_FN static void filter(const Vector (&g)[taps], float* to) {
    SINTER_UNROLL(6)
    for (int j = 0; j < points; ++j) {
      Vector half_done[3 * points];
      SINTER_UNROLL(3)
      for (int i = 0; i < 3; ++i) of_taps<1, 3>(g + 3 * i, half_done + i);
      Vector line[points];
      of_taps<1, 1>(half_done + 3 * j, line);
      SINTER_UNROLL(6)
      for (int i = 0; i < points; ++i) Lane::store(to + (j * points + i) * panel, line[i]);
    }
  }
};

struct TransformProducts : Line {
  /// Clears `are_finite` unless all the results are.
  SINTER_HOST_FN static void run(const Tiles* given, bool* are_finite) {
    const Tiles tiles = *given;
    const float* from = tiles.transformed;
    Vector total = {};
    for (Index row = 0; row < tiles.rows; row += side) {
      for (Index column = 0; column < tiles.columns; column += side, from += tiles.tile_stride) {
        for (Index channel = 0; channel < panel; channel += lanes) {
          tile(tiles, from + channel, tiles.image + (row * tiles.columns + column) * panel + channel,
               smaller(side, tiles.rows - row), smaller(side, tiles.columns - column), total);
        }
      }
    }
    float totals[lanes];
    Lane::store(totals, total);
    for (const float lane : totals) *are_finite &= math::isfinite(lane);
  }

 private:
  SINTER_HOST_FN static void tile(const Tiles& tiles, const float* from, float* to, Index rows, Index columns,
                                  Vector& total) {
    Vector half_done[side * points];
    Vector line[points];
    for (int j = 0; j < points; ++j) {
      SINTER_UNROLL(6)
      for (int i = 0; i < points; ++i, from += tiles.product_stride) Lane::load(line[i], from);
      of_products<1, points>(line, half_done + j);
    }
    for (Index i = 0; i < rows; ++i, to += tiles.columns * panel) {
      of_products<1, 1>(half_done + i * points, line);
      total += (line[0] + line[1]) + (line[2] + line[3]);
      SINTER_UNROLL(4)
      for (int j = 0; j < side; ++j) {
        if (j < columns) Lane::store(to + j * panel, line[j]);
      }
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution::winograd
SINTER_STRICT_FLOAT_END
