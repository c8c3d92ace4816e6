#pragma once

#include "sinter/lower/axes.hpp"
#include "sinter/lower/gemm_call.hpp"

// From strided operands to the leading dimensions and batches of a GemmCall.

namespace sinter::detail {

inline constexpr unsigned batch_axes = outer_axes >> 1U;

/// Whether rows of `columns` packed elements lie `row_stride` apart without overlapping.
constexpr bool is_row_major_matrix(Index rows, Index columns, Index row_stride, Index column_stride) {
  return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns);
}

inline bool has_forward_batches(const Operand& x) {
  bool forward = true;
  for (int axis = 0; axis < row_axis; ++axis) forward &= x.strides[axis] >= 0;
  return forward;
}

[[gnu::noinline]] inline bool is_gemm_output(const Operand& x, Index rows, Index columns) {
  return has_forward_batches(x) && is_row_major_matrix(rows, columns, x.strides[row_axis], x.strides[last_axis]);
}

inline bool is_gemm_input(const Operand& x, Index rows, Index columns) {
  return is_gemm_output(x, rows, columns) ||
         (has_forward_batches(x) && is_row_major_matrix(columns, rows, x.strides[last_axis], x.strides[row_axis]));
}

/// Gives an axis of size 1, whose stride means nothing, one that BLAS accepts.
[[gnu::noinline]] inline Matrices as_matrices(const Operand& x, Index rows, Index columns, Index row_stride,
                                              const Loops& batches) {
  Matrices matrices{x.address(), row_stride, x.strides[last_axis]};
  if (is_row_major_matrix(rows, columns, row_stride, matrices.column_stride)) {
    matrices.column_stride = 1;
    if (rows == 1) matrices.row_stride = columns;
  } else {
    matrices.row_stride = 1;
    if (columns == 1) matrices.column_stride = rows;
  }
  for (int loop = 0; loop < batches.count; ++loop) {
    matrices.batch_strides[batches.count - 1 - loop] = batches.stride(x, loop);
  }
  return matrices;
}

/// The sizes and strides of d = a @ b + c, for operands that BLAS can take. Without an addend, pass d for c.
inline GemmCall lay_out_gemm(const Operand& a, const Operand& b, const Operand& c, const Operand& d, Index k) {
  GemmCall call{.m = d.shape[row_axis], .n = d.shape[last_axis], .k = k};
  call.has_float_result = d.element_size != a.element_size;
  Loops batches(d.shape, batch_axes);
  if (batches.count > 1) {
    Operand all[] = {a, c, d, b};
    batches.merge({all, 4}, {});
  }

  // Matrices that share b and continue each other's rows are one taller matrix.
  Index row_strides[3];
  bool folds = batches.count > 0 && batches.stride(b, 0) == 0;
  for (int i = 0; i < 3; ++i) {
    const Operand& operand = i == 0 ? a : i == 1 ? c : d;
    const Index batch_stride = batches.stride(operand, 0);
    const Index columns = i == 0 ? k : call.n;
    row_strides[i] = call.m == 1 ? batch_stride : operand.strides[row_axis];
    folds = folds && batch_stride == row_strides[i] * call.m &&
            is_row_major_matrix(2, columns, row_strides[i], operand.strides[last_axis]);
  }
  if (folds) {
    call.m *= batches.extents[0];
    for (int loop = 1; loop < batches.count; ++loop) batches.move_in(loop, loop - 1);
    --batches.count;
  }

  call.batch_rank = batches.count;
  for (int loop = 0; loop < batches.count; ++loop) call.batch_shape[batches.count - 1 - loop] = batches.extents[loop];
  call.a = as_matrices(a, call.m, k, row_strides[0], batches);
  call.b = as_matrices(b, k, call.n, b.strides[row_axis], batches);
  call.c = as_matrices(c, call.m, call.n, row_strides[1], batches);
  call.d = as_matrices(d, call.m, call.n, row_strides[2], batches);
  return call;
}

}  // namespace sinter::detail
