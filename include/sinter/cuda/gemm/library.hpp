#pragma once

// Our types and errors in cuBLAS's terms.

#include "sinter/core/element.hpp"
#include "sinter/core/tf32.hpp"
#include "sinter/cuda/gemm/cublas.hpp"
#include "sinter/cuda/gemm/layout.hpp"
#include "sinter/cuda/runtime.hpp"

namespace sinter::detail::cuda {

struct GemmTypes {
  cudaDataType element;
  blas::Compute compute;
  Index element_size;
  /// Of c, d and the bias.
  cudaDataType result = element;

  cudaDataType scale() const { return element == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F; }
  bool has_16_bit_elements() const { return element == CUDA_R_16F || element == CUDA_R_16BF; }
  friend bool operator==(const GemmTypes&, const GemmTypes&) = default;
};

template <Real T>
GemmTypes gemm_types() {
  if constexpr (std::same_as<T, double>) {
    return {CUDA_R_64F, blas::Compute::float64, sizeof(T)};
  } else if constexpr (std::same_as<T, float>) {
    const bool tf32 = tf32_allowed->load(std::memory_order_relaxed);
    return {CUDA_R_32F, tf32 ? blas::Compute::tf32 : blas::Compute::float32, sizeof(T)};
  } else if constexpr (std::same_as<T, float16>) {
    return {CUDA_R_16F, blas::Compute::float32, sizeof(T)};
  } else {
    static_assert(std::same_as<T, bfloat16>, "sinter: this element type has no cuBLAS type; add it to gemm_types");
    return {CUDA_R_16BF, blas::Compute::float32, sizeof(T)};
  }
}

/// The types of one call, whose operands are of type T.
template <Real T>
GemmTypes gemm_types(const GemmCall& call) {
  GemmTypes types = gemm_types<T>();
  if (call.has_float_result) types.result = CUDA_R_32F;
  if (call.may_round_operands) types.compute = blas::Compute::tf32;
  return types;
}

/// Alpha or beta, which cuBLAS reads in the type that it accumulates in.
class ScaleFactor {
 public:
  ScaleFactor(double value, const GemmTypes& types) {
    if (types.scale() == CUDA_R_64F) {
      value_.wide = value;
    } else {
      value_.narrow = static_cast<float>(value);
    }
  }

  const void* address() const { return &value_; }

 private:
  union {
    double wide;
    float narrow;
  } value_{};
};

inline blas::Operation operation_on(const ColumnMajor& x) {
  return x.transposed ? blas::Operation::transpose : blas::Operation::plain;
}

inline void check_blas(Launch& launch, const char* function, blas::Status status) {
  if (status == blas::Status::success) return;
  launch.fail_in_library(function, blas::status_name(status), status == blas::Status::alloc_failed);
}

}  // namespace sinter::detail::cuda
