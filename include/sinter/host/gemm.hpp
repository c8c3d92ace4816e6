#pragma once

#include "sinter/host/gemm/blocks.hpp"
#include "sinter/host/gemm/few_rows.hpp"
#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/plan.hpp"

#include "sinter/host/threads.hpp"
#include "sinter/lower/gemm_call.hpp"

SINTER_STRICT_FLOAT_BEGIN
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
      const Index position = axis == 0 ? matrix : matrix % call.batch_shape[axis];
      matrix = axis == 0 ? 0 : matrix / call.batch_shape[axis];
      a += position * call.a.batch_strides[axis];
      b += position * call.b.batch_strides[axis];
      c += position * call.c.batch_strides[axis];
      d += position * call.d.batch_strides[axis];
    }
  }
};

/// One call, planned and cut into tasks.
template <class T, class D>
class Product {
 public:
  using R = Computed<T>;

  Product(const Kernels<T>& kernels, const GemmCall& call, BlockHook hook)
      : kernels_(kernels),
        call_(call),
        hook_(hook),
        matrices_(call.batch_count()),
        a_reader_(kernels.reader_for(call.a_cast)),
        b_reader_(kernels.reader_for(call.b_cast)),
        plan_(plan_product(kernels.machine, call, layout(call.a, a_reader_), layout(call.b, b_reader_))),
        split_(split_work(kernels.machine, plan_, matrices_, call.k)),
        is_in_place_(!plan_.has_few_rows && !plan_.swapped && !plan_.packs_left && !plan_.packs_right &&
                     plan_.pass_depth == call.k && call.m * call.n <= tuning::group_elements &&
                     (call.n & (kernels.machine.lanes - 1)) == 0) {}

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
    const StoredMatrix<R> a = stored(call_.a, offsets.a, a_reader_, call_.a_scales);
    const StoredMatrix<R> b = stored(call_.b, offsets.b, b_reader_, call_.b_scales);
    const Part<T, D> part{plan_.swapped ? b.transposed() : a,
                          plan_.swapped ? a.transposed() : b,
                          call_.k,
                          Block{0, plan_.rows, 0, plan_.columns}
                              .rows_from(row, split_.rows_per_task)
                              .columns_from(column, split_.columns_per_task),
                          output(offsets),
                          hook_,
                          matrix * call_.m};
    if constexpr (!Half<T>) {
      if (is_in_place_) return multiply_in_place(kernels_, part);
      if (plan_.has_few_rows && plan_.rows > 1 && part.right.reader->multiply_several_rows != nullptr)
        return part.right.reader->multiply_several_rows(kernels_, plan_, part);
    }
    if (plan_.has_few_rows) {
      multiply_few_rows(kernels_, plan_, part);
    } else {
      BlockedProduct<T, D>(kernels_, plan_, part).run();
    }
  }

  SINTER_HOST_FN static Layout layout(const Matrices& matrices, const Reader<R>& reader) {
    return {matrices.row_stride, matrices.column_stride, reader.converts, reader.multiply_several_rows != nullptr};
  }

  SINTER_HOST_FN static StoredMatrix<R> stored(const Matrices& matrices, Index offset, const Reader<R>& reader,
                                               const GroupScales& scales) {
    return {static_cast<const char*>(matrices.data) + offset * reader.element_bytes, matrices.row_stride,
            matrices.column_stride, &reader, &scales};
  }

  SINTER_HOST_FN Output<D> output(const BatchOffsets& offsets) const {
    return {.d = static_cast<D*>(call_.d.data) + offsets.d,
            .d_stride = call_.d.row_stride,
            .c = call_.beta != 0 ? static_cast<const D*>(call_.c.data) + offsets.c : nullptr,
            .c_stride = call_.c.row_stride,
            .bias = static_cast<const D*>(call_.bias),
            .alpha = static_cast<R>(call_.alpha),
            .beta = static_cast<R>(call_.beta),
            .relu = call_.activation == Activation::relu};
  }

  const Kernels<T>& kernels_;
  const GemmCall& call_;
  BlockHook hook_;
  Index matrices_;
  const Reader<R>& a_reader_;
  const Reader<R>& b_reader_;
  Plan plan_;
  Split split_;
  bool is_in_place_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace dense

inline namespace SINTER_HOST_LOOPS {

/// Computes all of `call` but a gelu_tanh. With beta 0 it reads neither c nor what d held. Sums of 16-bit elements
/// are kept in float and rounded once. The result does not depend on the number of threads.
template <class T>
void gemm(const GemmCall& call, BlockHook hook = {}) {
  const FlushToZero flushing;
  if (Half<T> && call.has_float_result)
    return dense::Product<T, Computed<T>>(dense::best_kernels<T>(), call, hook).run();
  dense::Product<T, T>(dense::best_kernels<T>(), call, hook).run();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
