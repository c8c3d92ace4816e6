#pragma once

// Cuts a product that is too large for one cuBLAS call into several.

#include <climits>

#include "sinter/cuda/gemm/layout.hpp"

namespace sinter::detail::cuda {

/// The largest sizes that one cuBLAS call is given.
struct GemmLimits {
  /// Before CUDA 13.2, a leading dimension of 2^31 bytes can give wrong results.
  Index leading_bytes = INT_MAX;
  Index columns = INT_MAX;
  /// A batch must fit the z extent of a kernel's grid.
  Index batches = 65535;
};

/// An axis along which to cut a product, and the length of the pieces. Batch axes are numbered from 0.
struct Cut {
  enum : int { m = -1, n = -2, k = -3 };
  int axis = 0;
  Index length = 0;

  explicit operator bool() const { return length != 0; }
};

/// Rounds a length down to a multiple of `full_alignment` where it can, so that each piece is as well aligned as the
/// whole.
constexpr Index piece_length(Index most) { return most < full_alignment ? most : most - most % full_alignment; }

/// Returns the cut that one matrix needs, if any. Its rows run along `row_axis` of the product, and its columns along
/// `column_axis`.
inline Cut matrix_cut(const ColumnMajor& x, int row_axis, int column_axis, Index element_size,
                      const GemmLimits& limits) {
  const int down = x.transposed ? row_axis : column_axis;
  const int across = x.transposed ? column_axis : row_axis;
  if (x.rows * element_size > limits.leading_bytes) return {down, piece_length(limits.leading_bytes / element_size)};
  // Columns this far apart are multiplied one at a time, which needs no leading dimension. Only a few of them fit in
  // memory.
  if (x.leading * element_size > limits.leading_bytes) return {across, 1};
  if (x.columns > limits.columns) return {across, piece_length(limits.columns)};
  return {};
}

/// The cut that a, b or d needs because of its size, if any.
inline Cut size_cut(const GemmCall& call, Index element_size, const GemmLimits& limits = {}) {
  if (const Cut cut = matrix_cut(layout_of_a(call), Cut::m, Cut::k, element_size, limits)) return cut;
  if (const Cut cut = matrix_cut(layout_of_b(call), Cut::k, Cut::n, element_size, limits)) return cut;
  return matrix_cut(layout_of_d(call), Cut::m, Cut::n, call.result_size(element_size), limits);
}

/// Returns the next cut to make, if the batch has no single stride or has too many matrices for one call.
inline Cut batch_cut(const GemmCall& call, const GemmLimits& limits) {
  if (!needs_pointer_table(call) && call.batch_count() <= limits.batches) return {};
  int shortest = -1;
  for (int axis = 0; axis < call.batch_rank; ++axis) {
    const Index size = call.batch_shape[axis];
    if (size == 1) continue;
    if (call.a.batch_strides[axis] <= 0 || call.b.batch_strides[axis] <= 0 || call.d.batch_strides[axis] <= 0) {
      return {axis, 1};
    }
    if (shortest < 0 || size < call.batch_shape[shortest]) shortest = axis;
  }
  const bool only_axis = call.batch_shape[shortest] == call.batch_count();
  return {shortest, only_axis ? piece_length(limits.batches) : 1};
}

inline Index& extent_along(GemmCall& call, int axis) {
  return axis == Cut::m ? call.m : axis == Cut::n ? call.n : axis == Cut::k ? call.k : call.batch_shape[axis];
}

/// Moves the start of a, b and d `steps` along an axis.
inline void advance(GemmCall& call, int axis, Index steps, Index element_size) {
  const auto move = [&](Matrices& x, int row_axis, int column_axis, Index size) {
    Index stride = axis >= 0 ? x.batch_strides[axis] : 0;
    if (axis == row_axis) stride = x.row_stride;
    if (axis == column_axis) stride = x.column_stride;
    x.data = static_cast<char*>(x.data) + steps * stride * size;
  };
  move(call.a, Cut::m, Cut::k, element_size);
  move(call.b, Cut::k, Cut::n, element_size);
  move(call.d, Cut::m, Cut::n, call.result_size(element_size));
}

/// Calls `multiply` with strided products within the limits, which together make d = alpha * a @ b + beta * d.
template <class Multiply>
void for_each_piece(GemmCall call, Index element_size, const GemmLimits& limits, Multiply&& multiply) {
  Cut cut = size_cut(call, element_size, limits);
  if (!cut) cut = batch_cut(call, limits);
  if (!cut) return multiply(call);

  Index& extent = extent_along(call, cut.axis);
  for (Index left = extent;; advance(call, cut.axis, cut.length, element_size)) {
    extent = left < cut.length ? left : cut.length;
    for_each_piece(call, element_size, limits, multiply);
    left -= extent;
    if (left == 0) return;
    if (cut.axis == Cut::k) call.beta = 1;
  }
}

}  // namespace sinter::detail::cuda
