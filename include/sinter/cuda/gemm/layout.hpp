#pragma once

// How cuBLAS sees the matrices of a GemmCall. It is column-major, so it is asked for the transpose: dᵀ = bᵀ @ aᵀ.

#include <cstdint>

#include "sinter/lower/gemm_call.hpp"

namespace sinter::detail::cuda {

/// One matrix as it lies in memory, column by column.
struct ColumnMajor {
  /// Whether cuBLAS must transpose what is stored.
  bool transposed;
  Index rows;
  Index columns;
  Index leading;

  friend bool operator==(const ColumnMajor&, const ColumnMajor&) = default;
};

inline ColumnMajor column_major(const Matrices& x, Index rows, Index columns, bool transposed) {
  // A single column never uses its leading dimension, but cuBLAS still checks it.
  if (transposed) return {true, rows, columns, columns == 1 ? rows : x.column_stride};
  return {false, columns, rows, rows == 1 ? columns : x.row_stride};
}

/// The layout of a or b. A contiguous vector is described as one column, which cuBLAS can read with wide loads.
inline ColumnMajor factor_layout(const Matrices& x, Index rows, Index columns) {
  return column_major(x, rows, columns, columns == 1 ? rows > 1 && x.row_stride == 1 : x.column_stride != 1);
}

inline ColumnMajor layout_of_a(const GemmCall& call) { return factor_layout(call.a, call.m, call.k); }
inline ColumnMajor layout_of_b(const GemmCall& call) { return factor_layout(call.b, call.k, call.n); }
inline ColumnMajor layout_of_c(const GemmCall& call) { return column_major(call.c, call.m, call.n, false); }
inline ColumnMajor layout_of_d(const GemmCall& call) { return column_major(call.d, call.m, call.n, false); }

inline bool has_separate_addend(const GemmCall& call) { return call.beta != 0 && call.c.data != call.d.data; }

/// The stride from each matrix of the batch to the next, or 0 where no single positive stride describes the batch.
inline Index batch_step(const GemmCall& call, const Matrices& x) {
  Index step = 0;
  Index count = 1;
  for (int axis = call.batch_rank - 1; axis >= 0; --axis) {
    if (call.batch_shape[axis] == 1) continue;
    if (count == 1) step = x.batch_strides[axis];
    if (step <= 0 || x.batch_strides[axis] != step * count) return 0;
    count *= call.batch_shape[axis];
  }
  return step;
}

inline bool is_strided(const GemmCall& call, const Matrices& x) {
  return call.batch_count() == 1 || batch_step(call, x) != 0;
}

/// True where a strided batch cannot express the call. cuBLAS does not promise to honour a stride of 0.
inline bool needs_pointer_table(const GemmCall& call) {
  return !is_strided(call, call.a) || !is_strided(call, call.b) || !is_strided(call, call.d);
}

/// The largest power of two that divides `bits`, or `most` if that is less.
constexpr std::uint32_t alignment_of(std::uint64_t bits, std::uint32_t most) {
  bits |= most;
  return static_cast<std::uint32_t>(bits & (~bits + 1));
}

/// cuBLASLt tells alignments apart up to this many bytes.
inline constexpr std::uint32_t full_alignment = 256;

inline std::uint32_t alignment_of(const void* address) {
  return alignment_of(reinterpret_cast<std::uintptr_t>(address), full_alignment);
}

/// The alignment of the worst-aligned matrix in the batch.
inline std::uint32_t batch_alignment(const GemmCall& call, const Matrices& x, Index element_size) {
  std::uint32_t alignment = alignment_of(x.data);
  for (int axis = 0; axis < call.batch_rank; ++axis) {
    if (call.batch_shape[axis] > 1) alignment = alignment_of(x.batch_strides[axis] * element_size, alignment);
  }
  return alignment;
}

}  // namespace sinter::detail::cuda
