#pragma once

// Finds the cuBLASLt plan that fuses as much of a call's epilogue as possible.

#include "sinter/cuda/gemm/context.hpp"
#include "sinter/cuda/gemm/pieces.hpp"

namespace sinter::detail::cuda {

/// A bias is fused only where its address is a multiple of this many bytes, which cuBLASLt's kernels may assume.
inline constexpr std::uint32_t least_bias_alignment = 16;

/// The steps that remain after a product that fuses no epilogue. Such a product can still add to d itself.
inline GemmRemainder whole_epilogue(const GemmCall& call) {
  return {has_separate_addend(call), call.bias != nullptr, call.activation != Activation::none};
}

struct LtChoice {
  /// The plan is null where classic cuBLAS must run the call.
  Plan* plan = nullptr;
  GemmRemainder left;
  /// Says why there is no plan, or why the plan leaves part of the epilogue unfused.
  const char* obstacle = nullptr;
};

inline PlanKey plan_key(const GemmCall& call, const GemmTypes& types, GemmRemainder left, std::size_t workspace) {
  const Index result_size = call.result_size(types.element_size);
  const auto matrix = [&](const Matrices& x, const ColumnMajor& layout, Index element_size) {
    return PlanKey::Matrix{layout, batch_step(call, x), batch_alignment(call, x, element_size)};
  };
  const bool addend = has_separate_addend(call) && !left.addend;
  const bool bias = call.bias != nullptr && !left.bias;
  using blas::Epilogue;
  Epilogue epilogue = bias ? Epilogue::bias : Epilogue::none;
  switch (left.activation ? Activation::none : call.activation) {
    case Activation::none: break;
    case Activation::relu: epilogue = bias ? Epilogue::bias_relu : Epilogue::relu; break;
    case Activation::gelu_tanh: epilogue = bias ? Epilogue::bias_gelu : Epilogue::gelu; break;
  }
  const PlanKey::Matrix d = matrix(call.d, layout_of_d(call), result_size);
  return {types,
          {matrix(call.b, layout_of_b(call), types.element_size), matrix(call.a, layout_of_a(call), types.element_size),
           addend ? matrix(call.c, layout_of_c(call), result_size) : d, d},
          static_cast<std::int32_t>(call.batch_count()),
          epilogue,
          bias ? alignment_of(call.bias) : 0,
          addend,
          workspace};
}

/// Chooses the largest epilogue that cuBLASLt can be asked to fuse for this call.
inline LtChoice first_choice(const GemmCall& call, Index element_size) {
  const GemmRemainder whole = whole_epilogue(call);
  if (whole.addend && !is_strided(call, call.c)) return {nullptr, whole, "the addend has no single batch stride"};
  if (whole.addend && matrix_cut(layout_of_c(call), Cut::m, Cut::n, element_size, {})) {
    return {nullptr, whole, "the addend's rows are too far apart"};
  }
  if (whole.bias && alignment_of(call.bias) < least_bias_alignment) {
    return {nullptr, {false, true, whole.activation}, "the bias is not 16-byte aligned"};
  }
  return {};
}

/// Moves the last step of the epilogue that is still fused into `left`. Returns false where no step is fused.
inline bool leave_more(GemmRemainder& left, GemmRemainder whole) {
  if (whole.activation && !left.activation) return left.activation = true;
  if (whole.bias && !left.bias) return left.bias = true;
  if (whole.addend && !left.addend) return left.addend = true;
  return false;
}

/// From cuBLAS 13.5, which comes with CUDA 13.3, asking the heuristic during a capture invalidates the capture. No
/// later release is known to have mended that.
inline constexpr std::size_t first_version_that_breaks_capture = 130500;

inline bool heuristic_breaks_capture() { return blas::lt_version() >= first_version_that_breaks_capture; }

inline LtChoice choose_plan(Launch& launch, BlasContext& context, const GemmCall& call, const GemmTypes& types) {
  const GemmRemainder whole = whole_epilogue(call);
  if (needs_pointer_table(call)) return {nullptr, whole, "the batch has no single stride"};
  if (call.batch_count() > INT_MAX || size_cut(call, types.element_size)) {
    return {nullptr, whole, "too large for one call"};
  }
  LtChoice choice = first_choice(call, call.result_size(types.element_size));
  do {
    const PlanKey key = plan_key(call, types, choice.left, workspace_bytes(launch.architecture()));
    choice.plan = context.plans().find(key);
    if (choice.plan == nullptr) {
      if (launch.capturing() && heuristic_breaks_capture()) {
        return {nullptr, whole, "this cuBLASLt cannot plan during a capture"};
      }
      choice.plan = context.plans().add(launch, context.handle(), key, call.bias);
    }
    if (choice.plan->usable()) return choice;
    choice.obstacle = "cuBLASLt found no algorithm with more";
  } while (leave_more(choice.left, whole));
  return {nullptr, whole, "cuBLASLt found no algorithm"};
}

}  // namespace sinter::detail::cuda
