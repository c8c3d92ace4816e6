#pragma once

#include "sinter/host/gemm/blocks.hpp"
#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/gemm_call.hpp"

namespace sinter::detail::host {
namespace dense {
inline namespace SINTER_HOST_LOOPS {

/// Where one matrix of a batch begins in each operand, in elements.
struct BatchOffsets {
  Index a = 0;
  Index b = 0;
  Index c = 0;
  Index d = 0;

  BatchOffsets(const GemmCall& call, Index matrix) {
    for (int axis = call.batch_rank - 1; matrix != 0; --axis) {
      const Index position = matrix % call.batch_shape[axis];
      matrix /= call.batch_shape[axis];
      a += position * call.a.batch_strides[axis];
      b += position * call.b.batch_strides[axis];
      c += position * call.c.batch_strides[axis];
      d += position * call.d.batch_strides[axis];
    }
  }
};

/// One call, planned and cut into tasks.
template <class T>
class Product {
 public:
  using R = Computed<T>;

  Product(const Kernels<T>& kernels, const GemmCall& call, BlockHook hook)
      : kernels_(kernels), call_(call), hook_(hook), matrices_(call.batch_count()) {
    const Index lanes = kernels.geometry.vector_bytes / Index{sizeof(R)};
    const Machine machine{lanes, kernels.geometry.rows, lanes * kernels.geometry.vectors, sizeof(R), Half<T>};
    const double vectors =
        static_cast<double>(matrices_ * call.m * call.n) * static_cast<double>(call.k) / static_cast<double>(lanes);
    if (call.m == 1 || call.n == 1) {
      plan_ = {call.m != 1, 1, call.m * call.n, 0, 0, false, false};
      split_ = split_work(matrices_, 1, plan_.columns, 1, 64, 1.5 * vectors);
    } else {
      plan_ = plan_product(machine, call);
      split_ =
          split_work(matrices_, plan_.rows, plan_.columns, plan_.swapped ? 16 : 4, machine.tile_columns, vectors / 2);
    }
  }

  void run() const {
    if (split_.tasks == 1) {
      for (Index matrix = 0; matrix < matrices_; ++matrix) run_part(matrix, 0, 0);
      return;
    }
    parallel_for(split_.tasks, [this](Index task) {
      const Index column = task % split_.column_parts * split_.columns_per_task;
      const Index row = task / split_.column_parts % split_.row_parts * split_.rows_per_task;
      const Index first = task / (split_.column_parts * split_.row_parts) * split_.matrices_per_task;
      const Index end = smaller(first + split_.matrices_per_task, matrices_);
      for (Index matrix = first; matrix < end; ++matrix) run_part(matrix, row, column);
    });
  }

 private:
  void run_part(Index matrix, Index row, Index column) const {
    const BatchOffsets offsets(call_, matrix);
    const Matrix<T> a{static_cast<const T*>(call_.a.data) + offsets.a, call_.a.row_stride, call_.a.column_stride};
    const Matrix<T> b{static_cast<const T*>(call_.b.data) + offsets.b, call_.b.row_stride, call_.b.column_stride};
    const Output<T> out{static_cast<T*>(call_.d.data) + offsets.d,
                        call_.d.row_stride,
                        call_.beta != 0 ? static_cast<const T*>(call_.c.data) + offsets.c : nullptr,
                        call_.c.row_stride,
                        static_cast<const T*>(call_.bias),
                        static_cast<R>(call_.alpha),
                        static_cast<R>(call_.beta),
                        call_.activation == Activation::relu};
    const Index d_row = plan_.swapped ? column : row;
    const Index d_column = plan_.swapped ? row : column;
    const Part<T> part{(plan_.swapped ? b.transposed() : a).from(row, 0),
                       (plan_.swapped ? a.transposed() : b).from(0, column),
                       smaller(split_.rows_per_task, plan_.rows - row),
                       call_.k,
                       smaller(split_.columns_per_task, plan_.columns - column),
                       out.from(d_row, d_column),
                       hook_,
                       matrix * call_.m + d_row,
                       d_column};
    if (plan_.rows == 1) {
      multiply_vector(kernels_, plan_, part);
    } else {
      BlockedProduct<T>(kernels_, plan_, part).run();
    }
  }

  const Kernels<T>& kernels_;
  const GemmCall& call_;
  BlockHook hook_;
  Index matrices_;
  Plan plan_;
  Split split_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace dense

inline namespace SINTER_HOST_LOOPS {

/// Computes all of `call` but a gelu_tanh. With beta 0 it reads neither c nor what d held. Sums of 16-bit elements
/// are kept in float and rounded once. The result does not depend on the number of threads.
template <class T>
void gemm(const GemmCall& call, BlockHook hook = {}) {
  dense::Product<T>(dense::best_kernels<T>(), call, hook).run();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
