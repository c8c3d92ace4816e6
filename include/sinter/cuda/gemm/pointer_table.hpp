#pragma once

// Pointer tables, for batches that strides cannot express. A table holds the address of every matrix of a, then of b,
// then of d, each run padded to `padded_run_length`.

#include "sinter/cuda/gemm/pieces.hpp"
#include "sinter/cuda/runtime.hpp"

namespace sinter::detail::cuda {

/// cuBLAS cannot see the pointers in a table, so it takes them to be as aligned as the columns are, up to this many
/// bytes.
inline constexpr std::uint32_t assumed_table_alignment = 16;

/// cublasGemmBatchedEx has refused arrays of pointers that are not 16-byte aligned. So every array that it gets starts
/// at a multiple of this many pointers.
inline constexpr Index pointers_per_alignment = 16 / sizeof(void*);

constexpr Index padded_run_length(Index count) {
  return (count + pointers_per_alignment - 1) / pointers_per_alignment * pointers_per_alignment;
}

/// The most matrices that one call takes from a table, so that the next call's pointers are aligned too.
constexpr Index batches_per_table_call(const GemmLimits& limits) {
  return limits.batches / pointers_per_alignment * pointers_per_alignment;
}

/// Whether every matrix of `x` is as well aligned as cuBLAS will assume.
inline bool suits_pointer_table(const GemmCall& call, const Matrices& x, const ColumnMajor& layout,
                                Index element_size) {
  const bool packed_row = layout.leading == 1;
  const Index run_bytes = (packed_row ? layout.columns : layout.leading) * element_size;
  return batch_alignment(call, x, element_size) >= alignment_of(run_bytes, assumed_table_alignment);
}

/// True where the call needs a table and can use one. A call that cannot use one runs as several strided batches.
inline bool uses_pointer_table(const GemmCall& call, std::size_t element_size) {
  const auto size = static_cast<Index>(element_size);
  return needs_pointer_table(call) && call.batch_count() <= INT32_MAX && !size_cut(call, size) &&
         suits_pointer_table(call, call.a, layout_of_a(call), size) &&
         suits_pointer_table(call, call.b, layout_of_b(call), size) &&
         suits_pointer_table(call, call.d, layout_of_d(call), call.result_size(size));
}

/// The addresses of one operand's matrices.
struct PointerRun {
  char** table;
  char* first;
  Index count;
  int rank;
  Index shape[max_batch_rank];
  Index byte_strides[max_batch_rank];
};

inline constexpr int pointer_runs_per_gemm = 3;

struct PointerRuns {
  PointerRun runs[pointer_runs_per_gemm];
};

/// This kernel and its callers are templates, so that a file with no matrix product does not compile them.
template <class Runs>
__global__ void fill_pointer_tables(const __grid_constant__ Runs all) {
  const PointerRun& run = all.runs[blockIdx.y];
  for (Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x; i < run.count; i += Index{gridDim.x} * blockDim.x) {
    // A table's length fits 32 bits, and 64-bit division is slow.
    auto rest = static_cast<unsigned>(i);
    Index offset = 0;
#pragma unroll 1
    for (int axis = run.rank - 1; axis >= 0; --axis) {
      const auto extent = static_cast<unsigned>(run.shape[axis]);
      offset += rest % extent * run.byte_strides[axis];
      rest /= extent;
    }
    run.table[i] = run.first + offset;
  }
}

inline PointerRun pointer_run(const GemmCall& call, const Matrices& x, Index element_size, char** table) {
  PointerRun run{table, static_cast<char*>(x.data), call.batch_count(), call.batch_rank, {}, {}};
  for (int axis = 0; axis < call.batch_rank; ++axis) {
    run.shape[axis] = call.batch_shape[axis];
    run.byte_strides[axis] = x.batch_strides[axis] * element_size;
  }
  return run;
}

inline StorageRef make_pointer_table_with(void (*kernel)(PointerRuns), Cuda device, GemmCall& call,
                                          std::size_t element_size) {
  if (!uses_pointer_table(call, element_size)) return {};
  const Index run_length = padded_run_length(call.batch_count());
  StorageRef storage =
      allocate(current_queue(device), run_length * pointer_runs_per_gemm * sizeof(void*), Purpose::tensor);
  touch(device, *storage, Access::write);
  auto** table = static_cast<char**>(storage->data);
  const auto size = static_cast<Index>(element_size);
  const PointerRuns all{{pointer_run(call, call.a, size, table), pointer_run(call, call.b, size, table + run_length),
                         pointer_run(call, call.d, call.result_size(size), table + 2 * run_length)}};

  // Tables are short, so small blocks suffice. The kernel loops over whatever the largest grid does not cover.
  constexpr Index threads = 128;
  constexpr Index most_blocks = 1024;
  const Index blocks = run_length < threads * most_blocks ? (run_length + threads - 1) / threads : most_blocks;
  Launch launch(device, Label{"gemm pointer table"});
  kernel<<<dim3(static_cast<unsigned>(blocks), pointer_runs_per_gemm), threads, 0, launch.stream()>>>(all);
  launch.check();
  call.prepared = table;
  return storage;
}

/// Fills the table of a call that uses one, and points its `prepared` there. Keep the result alive until the call is
/// queued. It is null, and nothing is launched, where the call uses no table.
template <class Runs = PointerRuns>
StorageRef make_pointer_table(Cuda device, GemmCall& call, std::size_t element_size) {
  return make_pointer_table_with(fill_pointer_tables<Runs>, device, call, element_size);
}

}  // namespace sinter::detail::cuda
