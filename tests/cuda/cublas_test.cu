// Holds our declarations of cuBLAS against the toolkit's own headers.

#include "sinter/cuda/gemm/cublas.hpp"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstddef>
#include <type_traits>
#include <utility>

#include "support/test.hpp"

namespace sinter::test {
namespace {

namespace blas = detail::cuda::blas;

template <class Ours, class Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
  return sizeof ours == sizeof theirs && static_cast<long long>(ours) == static_cast<long long>(theirs);
}

static_assert(same(blas::Operation::transpose, CUBLAS_OP_T));
static_assert(same(blas::Operation::plain, CUBLAS_OP_N));
static_assert(same(blas::Compute::float64, CUBLAS_COMPUTE_64F));
static_assert(same(blas::Compute::float32, CUBLAS_COMPUTE_32F));
static_assert(same(blas::Compute::tf32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(same(blas::GemmAlgorithm::standard, CUBLAS_GEMM_DEFAULT));
static_assert(same(blas::MathMode::no_reduced_precision_reduction, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
static_assert(same(blas::Epilogue::none, CUBLASLT_EPILOGUE_DEFAULT));
static_assert(same(blas::Epilogue::bias, CUBLASLT_EPILOGUE_BIAS));
static_assert(same(blas::Epilogue::relu, CUBLASLT_EPILOGUE_RELU));
static_assert(same(blas::Epilogue::gelu, CUBLASLT_EPILOGUE_GELU));
static_assert(same(blas::Epilogue::bias_relu, CUBLASLT_EPILOGUE_RELU_BIAS));
static_assert(same(blas::Epilogue::bias_gelu, CUBLASLT_EPILOGUE_GELU_BIAS));
static_assert(same(blas::Status::success, CUBLAS_STATUS_SUCCESS));
static_assert(same(blas::Status::alloc_failed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(same(blas::Status::invalid_value, CUBLAS_STATUS_INVALID_VALUE));
static_assert(same(blas::Status::arch_mismatch, CUBLAS_STATUS_ARCH_MISMATCH));
static_assert(same(blas::Status::not_supported, CUBLAS_STATUS_NOT_SUPPORTED));
static_assert(same(blas::ReductionScheme::compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
static_assert(same(blas::MatmulAttribute::operation_on_a, CUBLASLT_MATMUL_DESC_TRANSA));
static_assert(same(blas::MatmulAttribute::operation_on_b, CUBLASLT_MATMUL_DESC_TRANSB));
static_assert(same(blas::MatmulAttribute::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE));
static_assert(same(blas::MatmulAttribute::bias_pointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER));
static_assert(same(blas::LayoutAttribute::batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT));
static_assert(same(blas::LayoutAttribute::batch_step, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET));
static_assert(same(blas::PreferenceAttribute::workspace_bytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES));
static_assert(same(blas::PreferenceAttribute::reduction_schemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK));
static_assert(same(blas::PreferenceAttribute::alignment_of_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES));
static_assert(same(blas::PreferenceAttribute::alignment_of_b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES));
static_assert(same(blas::PreferenceAttribute::alignment_of_c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES));
static_assert(same(blas::PreferenceAttribute::alignment_of_d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES));

static_assert(sizeof(blas::Algorithm) == sizeof(cublasLtMatmulAlgo_t));
static_assert(sizeof(blas::HeuristicResult) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(blas::HeuristicResult, algorithm) == offsetof(cublasLtMatmulHeuristicResult_t, algo));
static_assert(offsetof(blas::HeuristicResult, state) == offsetof(cublasLtMatmulHeuristicResult_t, state));

/// What we write for a type in cuBLAS's signatures.
template <class T>
struct Ours : std::type_identity<T> {};
template <class T>
struct Ours<T*> : std::type_identity<typename Ours<T>::type*> {};
template <class T>
struct Ours<const T> : std::type_identity<const typename Ours<T>::type> {};
template <>
struct Ours<cublasContext> : std::type_identity<blas::Handle> {};
template <>
struct Ours<cublasLtContext> : std::type_identity<blas::Handle> {};
template <>
struct Ours<cublasLtMatmulDescOpaque_t> : std::type_identity<blas::Matmul> {};
template <>
struct Ours<cublasLtMatrixLayoutOpaque_t> : std::type_identity<blas::Layout> {};
template <>
struct Ours<cublasLtMatmulPreferenceOpaque_t> : std::type_identity<blas::Preference> {};
template <>
struct Ours<cublasLtMatmulAlgo_t> : std::type_identity<blas::Algorithm> {};
template <>
struct Ours<cublasLtMatmulHeuristicResult_t> : std::type_identity<blas::HeuristicResult> {};
template <>
struct Ours<cublasStatus_t> : std::type_identity<blas::Status> {};
template <>
struct Ours<cublasOperation_t> : std::type_identity<blas::Operation> {};
template <>
struct Ours<cublasComputeType_t> : std::type_identity<blas::Compute> {};
template <>
struct Ours<cublasMath_t> : std::type_identity<blas::MathMode> {};
template <>
struct Ours<cublasGemmAlgo_t> : std::type_identity<blas::GemmAlgorithm> {};
template <>
struct Ours<cublasLtMatmulDescAttributes_t> : std::type_identity<blas::MatmulAttribute> {};
template <>
struct Ours<cublasLtMatrixLayoutAttribute_t> : std::type_identity<blas::LayoutAttribute> {};
template <>
struct Ours<cublasLtMatmulPreferenceAttributes_t> : std::type_identity<blas::PreferenceAttribute> {};

/// Compiles where the signatures agree, and is true where both names are one symbol.
template <class Result, class... Parameters>
bool binds(Result (*theirs)(Parameters...), typename Ours<Result>::type (*ours)(typename Ours<Parameters>::type...)) {
  // The compiler would take two declarations for two functions.
  void* const volatile address = reinterpret_cast<void*>(ours);
  return address == reinterpret_cast<void*>(theirs);
}

/// The classic GEMMs have C++ overloads beside the C function. Our signature, read backwards, picks the latter.
template <class T>
using Theirs = std::conditional_t<
    std::is_same_v<T, blas::Handle*>, cublasHandle_t,
    std::conditional_t<
        std::is_same_v<T, blas::Operation>, cublasOperation_t,
        std::conditional_t<std::is_same_v<T, blas::Compute>, cublasComputeType_t,
                           std::conditional_t<std::is_same_v<T, blas::GemmAlgorithm>, cublasGemmAlgo_t, T>>>>;

template <class... Parameters>
bool binds_gemm(blas::Status (*ours)(Parameters...), cublasStatus_t (*theirs)(Theirs<Parameters>...)) {
  return binds(theirs, ours);
}

TEST_CASE("each of our declarations is the cuBLAS function that it stands for") {
  CHECK(binds(cublasGetStatusName, blas::status_name));
  CHECK(binds(cublasCreate, blas::create));
  CHECK(binds(cublasSetMathMode, blas::set_math_mode));
  CHECK(binds(cublasSetStream, blas::set_stream));
  CHECK(binds(cublasSetWorkspace, blas::set_workspace));
  CHECK(binds_gemm(blas::gemm, cublasGemmEx));
  CHECK(binds_gemm(blas::gemm_strided, cublasGemmStridedBatchedEx));
  CHECK(binds_gemm(blas::gemm_from_tables, cublasGemmBatchedEx));
  CHECK(binds(cublasLtGetVersion, blas::lt_version));
  CHECK(binds(cublasLtMatmulAlgoGetHeuristic, blas::heuristic));
  CHECK(binds(cublasLtMatmul, blas::matmul));
  CHECK(binds(cublasLtMatmulDescCreate, blas::create));
  CHECK(binds(cublasLtMatmulDescSetAttribute, blas::set));
  CHECK(binds(cublasLtMatmulDescDestroy, blas::destroy));
  CHECK(binds(cublasLtMatrixLayoutCreate, blas::create));
  CHECK(binds(cublasLtMatrixLayoutSetAttribute, blas::set));
  CHECK(binds(cublasLtMatrixLayoutDestroy, blas::destroy));
  CHECK(binds(cublasLtMatmulPreferenceCreate, blas::create));
  CHECK(binds(cublasLtMatmulPreferenceSetAttribute, blas::set));
  CHECK(binds(cublasLtMatmulPreferenceDestroy, blas::destroy));
}

}  // namespace
}  // namespace sinter::test
