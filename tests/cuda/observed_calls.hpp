#pragma once

// Stands between a test program and NVIDIA's libraries, to see calls whose mistakes only some GPUs punish.

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdint>

#include "sinter/cuda/gemm/cublas.hpp"

namespace sinter::test {

/// A bit for each GPU that cudaSetDevice was given: in the process, and on this thread.
inline std::atomic<std::uint64_t> gpus_ever_set{0};
inline thread_local std::uint64_t gpus_set_on_thread = 0;

inline std::atomic<int> pointer_table_calls{0};
/// The addresses of all the arrays of pointers that cuBLAS was given, joined by `|`.
inline std::atomic<std::uintptr_t> pointer_table_bits{0};

}  // namespace sinter::test

// NOLINTBEGIN(misc-definitions-in-headers): one file of a program includes this

extern "C" cudaError_t cudaSetDevice(int device) {
  sinter::test::gpus_ever_set |= std::uint64_t{1} << device;
  sinter::test::gpus_set_on_thread |= std::uint64_t{1} << device;
  return reinterpret_cast<decltype(&cudaSetDevice)>(dlsym(RTLD_NEXT, "cudaSetDevice"))(device);
}

namespace sinter::detail::cuda::blas {

Status gemm_from_tables(Handle* handle, Operation on_a, Operation on_b, int m, int n, int k, const void* alpha,
                        const void* const* a, cudaDataType type_of_a, int leading_a, const void* const* b,
                        cudaDataType type_of_b, int leading_b, const void* beta, void* const* c, cudaDataType type_of_c,
                        int leading_c, int count, Compute compute, GemmAlgorithm algorithm) {
  ++test::pointer_table_calls;
  test::pointer_table_bits |=
      reinterpret_cast<std::uintptr_t>(a) | reinterpret_cast<std::uintptr_t>(b) | reinterpret_cast<std::uintptr_t>(c);
  return reinterpret_cast<decltype(&gemm_from_tables)>(dlsym(RTLD_NEXT, "cublasGemmBatchedEx"))(
      handle, on_a, on_b, m, n, k, alpha, a, type_of_a, leading_a, b, type_of_b, leading_b, beta, c, type_of_c,
      leading_c, count, compute, algorithm);
}

}  // namespace sinter::detail::cuda::blas

// NOLINTEND(misc-definitions-in-headers)
