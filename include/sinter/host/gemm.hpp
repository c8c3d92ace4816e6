#pragma once

#include "sinter/host/gemm/blocks.hpp"
#include "sinter/host/gemm/dots.hpp"
#include "sinter/host/gemm/few_rows.hpp"
#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/gemm/small_rows.hpp"
#include "sinter/host/gemm/tiny.hpp"
#include "sinter/host/recording.hpp"

#include "sinter/host/threads.hpp"
#include "sinter/lower/gemm_call.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {
namespace dense {
inline namespace SINTER_HOST_LOOPS {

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
        plan_(plan_product(kernels.machine, call, layout(call.a, a_reader_), layout(call.b, b_reader_, true))),
        split_(split_work(kernels.machine, plan_, matrices_, divide_up(call.k, kernels.machine.word_elements))),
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
                          output_of<D>(call_, offsets.c, offsets.d),
                          hook_,
                          matrix * call_.m};
    if constexpr (!Half<T>) {
      if (is_in_place_) return multiply_in_place(kernels_, part);
    }
    if constexpr (std::same_as<R, float>) {
      if (plan_.has_few_rows && plan_.rows > 1 &&
          part.right.reader->takes_several_rows(part.right.is_by_columns(part.depth)))
        return multiply_several_rows(kernels_, plan_, part);
    }
    if (plan_.has_few_rows) {
      multiply_few_rows(kernels_, plan_, part);
    } else {
      BlockedProduct<T, D>(kernels_, plan_, part).run();
    }
  }

  SINTER_HOST_FN Layout layout(const Matrices& matrices, const Reader<R>& reader, bool is_right = false) const {
    const Index along = is_right ? matrices.row_stride : matrices.column_stride;
    bool has_words = false;
    if (kernels_.pairing != nullptr && &reader == &kernels_.reader) {
      Index offsets = call_.k | (is_right ? matrices.column_stride : matrices.row_stride);
      for (const Index stride : matrices.batch_strides) offsets |= stride;
      has_words = along == 1 && offsets % 2 == 0 && reinterpret_cast<std::uintptr_t>(matrices.data) % sizeof(R) == 0;
    }
    return {matrices.row_stride, matrices.column_stride, reader.converts, reader.takes_several_rows(along == 1),
            has_words};
  }

  SINTER_HOST_FN static StoredMatrix<R> stored(const Matrices& matrices, Index offset, const Reader<R>& reader,
                                               const GroupScales& scales) {
    return {static_cast<const char*>(matrices.data) + offset * reader.element_bytes, matrices.row_stride,
            matrices.column_stride, &reader, &scales};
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

/// Submits a call without casts, if it is too small for blocking.
template <class R>
bool try_small_product(const GemmCall& call, BlockHook hook) {
  if (TinyProducts<R>::suits(call)) {
    Planned<TinyProducts<R>>(best_kernels<R>(), kept(call)).submit();
  } else if (call.batch_rank > 0 || !try_small_rows<R>(call)) {
    return false;
  }
  if (hook.run == nullptr) return true;
  submit([hook, m = call.m, n = call.n, matrices = call.batch_count()] {
    for (Index matrix = 0; matrix < matrices; ++matrix) hook.run(hook.context, matrix * m, m, 0, n);
  });
  return true;
}

template <class T>
void submit_product(const Kernels<T>& kernels, const GemmCall& call, BlockHook hook) {
  if (Half<T> && call.has_float_result) return Planned<Product<T, Computed<T>>>(kernels, kept(call), hook).submit();
  Planned<Product<T, T>>(kernels, kept(call), hook).submit();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace dense

inline namespace SINTER_HOST_LOOPS {

/// Submits all of `call` but a gelu_tanh. With beta 0 it reads neither c nor what d held. Sums of 16-bit elements
/// are kept in float and rounded once. The result does not depend on the number of threads.
template <class T>
void gemm(const GemmCall& call, BlockHook hook = {}) {
  const FlushToZero flushing;
  if constexpr (std::floating_point<T>) {
    if (call.a_cast == nullptr && call.b_cast == nullptr && dense::try_small_product<T>(call, hook)) return;
  } else if constexpr (std::same_as<T, bfloat16>) {
    if (const auto* kernels = dense::best_kernels_of_words<T>()) return dense::submit_product(*kernels, call, hook);
  }
  dense::submit_product(dense::best_kernels<T>(), call, hook);
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
