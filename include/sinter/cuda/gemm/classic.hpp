#pragma once

// Products through classic cuBLAS, which has no epilogue: d = alpha * a @ b + beta * d.

#include "sinter/cuda/gemm/library.hpp"
#include "sinter/cuda/gemm/pieces.hpp"
#include "sinter/cuda/gemm/pointer_table.hpp"

namespace sinter::detail::cuda {

/// GPUs before Ampere have no bfloat16 products.
inline constexpr int first_bfloat16_architecture = 80;

/// A product that is within GemmLimits, in the types and the order that the classic calls take.
class ClassicProduct {
 public:
  ClassicProduct(const GemmCall& call, const GemmTypes& types)
      : call_(call),
        types_(types),
        alpha_(call.alpha, types),
        beta_(call.beta, types),
        on_a_(operation_on(layout_of_a(call))),
        on_b_(operation_on(layout_of_b(call))),
        m_(static_cast<int>(call.m)),
        n_(static_cast<int>(call.n)),
        k_(static_cast<int>(call.k)),
        leading_a_(static_cast<int>(layout_of_a(call).leading)),
        leading_b_(static_cast<int>(layout_of_b(call).leading)),
        leading_d_(static_cast<int>(layout_of_d(call).leading)) {}

  void run_strided(Launch& launch, blas::Handle* handle) const {
    const cudaDataType type = types_.element;
    const auto count = static_cast<int>(call_.batch_count());
    if (count == 1) {
      return check(launch, "cublasGemmEx",
                   blas::gemm(handle, on_b_, on_a_, n_, m_, k_, alpha_.address(), call_.b.data, type, leading_b_,
                              call_.a.data, type, leading_a_, beta_.address(), call_.d.data, types_.result, leading_d_,
                              types_.compute, blas::GemmAlgorithm::standard));
    }
    check(launch, "cublasGemmStridedBatchedEx",
          blas::gemm_strided(handle, on_b_, on_a_, n_, m_, k_, alpha_.address(), call_.b.data, type, leading_b_,
                             batch_step(call_, call_.b), call_.a.data, type, leading_a_, batch_step(call_, call_.a),
                             beta_.address(), call_.d.data, types_.result, leading_d_, batch_step(call_, call_.d),
                             count, types_.compute, blas::GemmAlgorithm::standard));
  }

  void run_from_table(Launch& launch, blas::Handle* handle, Index most_batches) const {
    const cudaDataType type = types_.element;
    const Index total = call_.batch_count();
    const Index run = padded_run_length(total);
    for (Index done = 0; done < total; done += most_batches) {
      void* const* a = static_cast<void* const*>(call_.prepared) + done;
      const auto count = static_cast<int>(total - done < most_batches ? total - done : most_batches);
      check(launch, "cublasGemmBatchedEx",
            blas::gemm_from_tables(handle, on_b_, on_a_, n_, m_, k_, alpha_.address(), a + run, type, leading_b_, a,
                                   type, leading_a_, beta_.address(), a + 2 * run, types_.result, leading_d_, count,
                                   types_.compute, blas::GemmAlgorithm::standard));
    }
  }

 private:
  void check(Launch& launch, const char* function, blas::Status status) const {
    const bool refused = status == blas::Status::not_supported || status == blas::Status::arch_mismatch;
    if (refused && types_.element == CUDA_R_16BF && launch.architecture() < first_bfloat16_architecture) {
      const char* cure = " (this GPU cannot multiply bfloat16 matrices; use float16 or float)";
      launch.fail_in_library(function, text({blas::status_name(status), cure}), false);
    }
    check_blas(launch, function, status);
  }

  const GemmCall& call_;
  GemmTypes types_;
  ScaleFactor alpha_, beta_;
  blas::Operation on_a_, on_b_;
  int m_, n_, k_, leading_a_, leading_b_, leading_d_;
};

/// Runs a product through classic cuBLAS. The caller applies the whole epilogue afterwards, except for an addend that
/// is d itself.
inline void run_classic(Launch& launch, blas::Handle* handle, GemmCall call, const GemmTypes& types,
                        const GemmLimits& limits = {}) {
  if (has_separate_addend(call)) call.beta = 0;
  const auto workspace = launch.workspace();
  check_blas(launch, "cublasSetStream", blas::set_stream(handle, launch.stream()));
  // Setting the stream resets the handle's workspace, so the workspace is set second.
  check_blas(launch, "cublasSetWorkspace", blas::set_workspace(handle, workspace.data, workspace.bytes));
  if (call.prepared != nullptr)
    return ClassicProduct(call, types).run_from_table(launch, handle, batches_per_table_call(limits));
  for_each_piece(call, types.element_size, limits,
                 [&](const GemmCall& piece) { ClassicProduct(piece, types).run_strided(launch, handle); });
}

}  // namespace sinter::detail::cuda
