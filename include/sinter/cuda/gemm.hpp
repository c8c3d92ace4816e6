#pragma once

// The gemm stage: cuBLASLt with as much of the epilogue as it will take, and classic cuBLAS for the rest.

#include <string>

#include "sinter/cuda/gemm/classic.hpp"
#include "sinter/cuda/gemm/lt.hpp"
#include "sinter/cuda/gemm/pointer_table.hpp"

namespace sinter::detail::cuda {

/// Whether a call asks to be left undone where its plan leaves this. A 16-bit result would be rounded more than once
/// before a remainder, or between the pieces of a sum.
inline bool yields(const GemmCall& call, const GemmTypes& types, GemmRemainder left) {
  const bool leaves_some = left.addend || left.bias || left.activation;
  return (call.is_all_or_nothing && (leaves_some || size_cut(call, types.element_size))) ||
         (call.yields_unless_one_launch && (leaves_some || needs_pointer_table(call)));
}

inline GemmRemainder run_gemm(Cuda device, const GemmCall& call, const GemmTypes& types) {
  Launch launch(device, Label{"gemm"});
  BlasContext& context = BlasContext::of(launch, device);
  LtChoice choice;
  do {
    choice = choose_plan(launch, context, call, types);
    if (yields(call, types, choice.left)) return {.product = true};
  } while (choice.plan != nullptr && !choice.plan->run(launch, context.handle(), call));
  if (choice.plan == nullptr) run_classic(launch, context.handle(), call, types);
  launch.check();
  return choice.left;
}

inline std::string describe_lt(const GemmCall& call, GemmRemainder left) {
  std::string steps;
  const auto add = [&](const char* step) { steps += text({steps.empty() ? ", epilogue " : " + ", step}); };
  if (call.beta != 0 && !left.addend) add("addend");
  if (call.bias != nullptr && !left.bias) add("bias");
  if (call.activation != Activation::none && !left.activation) {
    add(call.activation == Activation::relu ? "relu" : "gelu_tanh");
  }
  return "cuBLASLt" + steps;
}

inline std::string describe_classic(const GemmCall& call, Index element_size) {
  const GemmLimits limits;
  const bool tabled = uses_pointer_table(call, element_size);
  Index calls = 0;
  if (tabled) {
    const Index each = batches_per_table_call(limits);
    calls = (call.batch_count() + each - 1) / each;
  } else {
    for_each_piece(call, element_size, limits, [&](const GemmCall& /*piece*/) { ++calls; });
  }
  return text({"classic cuBLAS", tabled ? ", pointer table" : "", calls > 1 ? text({", ", calls, " calls"}) : ""});
}

inline GemmRemainder plan_gemm(Cuda device, const GemmCall& call, const GemmTypes& types, std::string& note) {
  Launch launch(device, Label{"cuBLAS planning"});
  const LtChoice choice = choose_plan(launch, BlasContext::of(launch, device), call, types);
  if (yields(call, types, choice.left)) return {.product = true};
  note = choice.plan != nullptr ? describe_lt(call, choice.left) : describe_classic(call, types.element_size);
  if (types.compute == blas::Compute::tf32) note += ", TF32";
  if (choice.obstacle != nullptr) note += text({" (", choice.obstacle, ")"});
  return choice.left;
}

inline void open_blas(Cuda device) {
  Launch launch(device, Label{"cuBLAS start-up"});
  BlasContext::of(launch, device);
}

/// A handle cannot be made during a capture. Only a program that multiplies instantiates this, and so sets the hook.
template <class>
inline const bool blas_opens_before_capture = (before_capture->store(open_blas), true);

/// Queues the call on the current stream, and returns what is left of its epilogue. The caller touches the operands.
template <class T>
GemmRemainder gemm(Cuda device, const GemmCall& call) {
  static_cast<void>(&blas_opens_before_capture<T>);
  if (call.prepared != nullptr || call.yields_unless_one_launch || !needs_pointer_table(call))
    return run_gemm(device, call, gemm_types<T>(call));
  GemmCall tabled = call;
  const StorageRef table = make_pointer_table(device, tabled, sizeof(T));
  return run_gemm(device, tabled, gemm_types<T>(call));
}

/// What gemm() would leave, and in `note` how it would run. Of the call's pointers, only the alignment matters, and
/// whether c is d.
template <class T>
GemmRemainder describe_gemm(Cuda device, const GemmCall& call, std::string& note) {
  static_cast<void>(&blas_opens_before_capture<T>);
  return plan_gemm(device, call, gemm_types<T>(call), note);
}

}  // namespace sinter::detail::cuda
