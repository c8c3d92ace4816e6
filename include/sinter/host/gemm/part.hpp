#pragma once

#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/stored.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// A function that is called exactly once for each finished rectangle of d, while that is in cache, on the thread that
/// computed it. Rows are counted through the batches, and no rectangle crosses from one matrix to the next.
struct BlockHook {
  void (*run)(const void* context, Index first_row, Index rows, Index first_column, Index columns) = nullptr;
  const void* context = nullptr;
};

namespace dense {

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
