#pragma once

// The part of cuBLAS's C interface that we call. Its own headers bring in cuda_fp16.h and cuda_bf16.h, and would add
// a second to the compilation of every .cu file. The names are ours, so that a program can include those headers too;
// a test holds each line here against them.

#include <library_types.h>

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace sinter::detail::cuda::blas {

enum class Status : unsigned {
  success = 0,
  alloc_failed = 3,
  invalid_value = 7,
  arch_mismatch = 8,
  not_supported = 15
};
enum class Operation : unsigned { plain = 0, transpose = 1 };
enum class Compute : unsigned { float32 = 68, float64 = 70, tf32 = 77 };
enum class MathMode : unsigned { no_reduced_precision_reduction = 16 };
enum class GemmAlgorithm : int { standard = -1 };

enum class Epilogue : unsigned { none = 1, relu = 2, bias = 4, bias_relu = 6, gelu = 32, bias_gelu = 36 };
enum class ReductionScheme : unsigned { compute_type = 2 };
enum class MatmulAttribute : unsigned { operation_on_a = 3, operation_on_b = 4, epilogue = 7, bias_pointer = 8 };
enum class LayoutAttribute : unsigned { batch_count = 5, batch_step = 6 };
enum class PreferenceAttribute : unsigned {
  workspace_bytes = 1,
  reduction_schemes = 3,
  alignment_of_a = 5,
  alignment_of_b = 6,
  alignment_of_c = 7,
  alignment_of_d = 8,
};

/// A handle of classic cuBLAS. cuBLASLt accepts the same handle.
struct Handle;
struct Matmul;
struct Layout;
struct Preference;

struct Algorithm {
  std::uint64_t data[8];
};

struct HeuristicResult {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

#pragma GCC visibility push(default)

const char* status_name(Status) __asm__("cublasGetStatusName");
Status create(Handle**) __asm__("cublasCreate_v2");
Status set_math_mode(Handle*, MathMode) __asm__("cublasSetMathMode");
Status set_stream(Handle*, CUstream_st*) __asm__("cublasSetStream_v2");
Status set_workspace(Handle*, void* data, std::size_t bytes) __asm__("cublasSetWorkspace_v2");

Status gemm(Handle*, Operation on_a, Operation on_b, int m, int n, int k, const void* alpha,  //
            const void* a, cudaDataType, int leading_a,                                       //
            const void* b, cudaDataType, int leading_b, const void* beta,                     //
            void* c, cudaDataType, int leading_c, Compute, GemmAlgorithm) __asm__("cublasGemmEx");
Status gemm_strided(Handle*, Operation on_a, Operation on_b, int m, int n, int k, const void* alpha,  //
                    const void* a, cudaDataType, int leading_a, long long step_a,                     //
                    const void* b, cudaDataType, int leading_b, long long step_b, const void* beta,   //
                    void* c, cudaDataType, int leading_c, long long step_c,                           //
                    int count, Compute, GemmAlgorithm) __asm__("cublasGemmStridedBatchedEx");
Status gemm_from_tables(Handle*, Operation on_a, Operation on_b, int m, int n, int k, const void* alpha,  //
                        const void* const* a, cudaDataType, int leading_a,                                //
                        const void* const* b, cudaDataType, int leading_b, const void* beta,              //
                        void* const* c, cudaDataType, int leading_c,                                      //
                        int count, Compute, GemmAlgorithm) __asm__("cublasGemmBatchedEx");

std::size_t lt_version() __asm__("cublasLtGetVersion");

Status create(Matmul**, Compute, cudaDataType scale) __asm__("cublasLtMatmulDescCreate");
Status set(Matmul*, MatmulAttribute, const void* value, std::size_t bytes) __asm__("cublasLtMatmulDescSetAttribute");
Status destroy(Matmul*) __asm__("cublasLtMatmulDescDestroy");

Status create(Layout**, cudaDataType, std::uint64_t rows, std::uint64_t columns,  //
              std::int64_t leading) __asm__("cublasLtMatrixLayoutCreate");
Status set(Layout*, LayoutAttribute, const void* value, std::size_t bytes) __asm__("cublasLtMatrixLayoutSetAttribute");
Status destroy(Layout*) __asm__("cublasLtMatrixLayoutDestroy");

Status create(Preference**) __asm__("cublasLtMatmulPreferenceCreate");
Status set(Preference*, PreferenceAttribute, const void* value,  //
           std::size_t bytes) __asm__("cublasLtMatmulPreferenceSetAttribute");
Status destroy(Preference*) __asm__("cublasLtMatmulPreferenceDestroy");

Status heuristic(Handle*, Matmul*, Layout* a, Layout* b, Layout* c, Layout* d, Preference*,  //
                 int wanted, HeuristicResult* results, int* found) __asm__("cublasLtMatmulAlgoGetHeuristic");
Status matmul(Handle*, Matmul*, const void* alpha, const void* a, Layout*, const void* b, Layout*,  //
              const void* beta, const void* c, Layout*, void* d, Layout*, const Algorithm*,         //
              void* workspace, std::size_t workspace_bytes, CUstream_st*) __asm__("cublasLtMatmul");

#pragma GCC visibility pop

}  // namespace sinter::detail::cuda::blas
