#pragma once

#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/stored.hpp"
#include "sinter/lower/gemm_call.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// A function that is called exactly once for each finished rectangle of d, while that is in cache, on the thread that
/// computed it. Rows are counted through the batches, and no rectangle crosses from one matrix to the next.
struct BlockHook {
  void (*run)(const void* context, Index first_row, Index rows, Index first_column, Index columns) = nullptr;
  const void* context = nullptr;
};

namespace dense {

/// Where one matrix of a batch begins in each operand, in elements.
struct BatchOffsets {
  Index a = 0;
  Index b = 0;
  Index c = 0;
  Index d = 0;

  BatchOffsets(const GemmCall& call, Index matrix) {
    for (int axis = call.batch_rank - 1; matrix != 0; --axis) {
      const Index position = axis == 0 ? matrix : matrix % call.batch_shape[axis];
      matrix = axis == 0 ? 0 : matrix / call.batch_shape[axis];
      a += position * call.a.batch_strides[axis];
      b += position * call.b.batch_strides[axis];
      c += position * call.c.batch_strides[axis];
      d += position * call.d.batch_strides[axis];
    }
  }
};

/// The result and the epilogue of the matrix that begins at these offsets in c and d.
template <class D>
SINTER_HOST_FN Output<D> output_of(const GemmCall& call, Index c_offset, Index d_offset) {
  return {.d = static_cast<D*>(call.d.data) + d_offset,
          .d_stride = call.d.row_stride,
          .c = call.beta != 0 ? static_cast<const D*>(call.c.data) + c_offset : nullptr,
          .c_stride = call.c.row_stride,
          .bias = static_cast<const D*>(call.bias),
          .alpha = static_cast<Computed<D>>(call.alpha),
          .beta = static_cast<Computed<D>>(call.beta),
          .relu = call.activation == Activation::relu};
}

/// One task's share of one matrix: a block of left @ right, which is `out` or, where the plan is swapped, its
/// transpose. Its operands count as elements of type T, however they are stored, and its result has type D.
template <class T, class D>
struct Part {
  StoredMatrix<Computed<T>> left;
  StoredMatrix<Computed<T>> right;
  Index depth;
  Block block;
  Output<D> out;
  const BlockHook& hook;
  /// The rows of d in the matrices before this one.
  Index earlier_rows;

  SINTER_HOST_FN void report(const Block& done) const {
    if (hook.run != nullptr) hook.run(hook.context, earlier_rows + done.row, done.rows, done.column, done.columns);
  }
};

}  // namespace dense
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
