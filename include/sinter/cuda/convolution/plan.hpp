#pragma once

// What the kernels of a convolution are told. A convolution and both of its gradients are one product for each group,
//
//   result[row, column] = sum over depth of plain[row, depth] * windowed[depth, column]
//
// in which a column and a depth are each three indices: an outer one, y and x. Their ys add up to the y of the
// windowed operand, and their xs to its x. Outside that operand lie zeros.
//
//                            plain      windowed   row       column         depth
//   convolution              weight     input      channel   image, pixel   channel, tap
//   transposed convolution   weight     input      channel   image, pixel   channel, tap
//   gradient of the weight   gradient   input      channel   channel, tap   image, pixel
//
// A transposed convolution with a stride of s is s products along each axis, its phases. Each gives every s-th pixel,
// from just the taps that reach those pixels.

#include "sinter/cuda/indexing.hpp"

namespace sinter::detail::cuda {

/// The neighbouring rows on which a thread evaluates the stage's tree at once. They are the columns of its table.
inline constexpr int epilogue_rows = 4;
/// The loops of that table.
inline constexpr int outer_column_loop = 0, y_loop = 1, x_loop = 2;

/// The rows and the columns of a block's tile in the tiled kernel.
inline constexpr int window_tile = 64;
/// Blocks share the depth in multiples of this, which is whole turns of the tiled kernel.
inline constexpr int depth_granule = 32;

/// One of the two axes along which windows move. Strides count bytes.
struct WindowAxis {
  int windowed_size;
  int result_size;
  Index windowed_stride;
  /// Of the plain operand: from one depth of a phase to the next.
  Index plain_stride;
  /// In each phase.
  Divisor columns;
  /// Of the phases whose first tap is under `deeper_taps`, and of the others, which have one fewer.
  Divisor depths[2];
  int deeper_taps;
  /// A column and a depth read at `origin + column * column_step + depth * depth_step`.
  int origin;
  int column_step;
  int depth_step;

  Divisor phases;
  /// Taps reach only one phase in this many. Phases are numbered so that phase `t * spacing` begins with tap t.
  Divisor spacing;
  /// Tap t reaches the pixels at `t * dilation + lift`, modulo the phases. The lift is not negative.
  Index dilation;
  Index lift;
  Index tap_stride;
};

/// Strides count bytes.
struct WindowPlan {
  WindowAxis y, x;

  const char* plain;
  Index plain_group_stride, plain_row_stride, plain_depth_stride;
  const char* windowed;
  Index windowed_group_stride, windowed_column_stride, windowed_depth_stride;

  /// Of each group.
  Divisor rows;
  Index all_rows;
  /// Of each phase.
  Divisor columns;
  Index outer_depth;

  /// From its lowest digit, the number of a block says its piece of the depth, its tile and its phase.
  Divisor pieces;
  Divisor tiles;
  Divisor row_tiles, column_tiles;
  /// Neighbours in the depth, and not in the columns, are neighbours in the windowed operand.
  bool lies_along_depth;
  /// In the direct kernel, `1 << depth_bits` neighbouring threads share a sum.
  int depth_bits;

  /// Where there are several pieces.
  void* partials;
  unsigned* tickets;
};

template <class Tree, int Count>
struct WindowParameters {
  Table<Count> table;
  WindowPlan plan;
  Tree tree;
};

}  // namespace sinter::detail::cuda
