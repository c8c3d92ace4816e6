#pragma once

// Seeing what runs, with SINTER_TRACE and with a profiler.

#include <string>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

TEST_CASE("two stages" * only_in_child) {
  const Tensor x = square_of_ones(device);
  check_equal(sigmoid(x - 2), {0.5, 0.5, 0.5, 0.5});
}

TEST_CASE("SINTER_TRACE prints each stage") {
  check_phrases(run_child("two stages", "SINTER_TRACE=1"), {"gemm", "sigmoid"});
  check_phrases(run_child("two stages"), {}, {"gemm", "sigmoid"});
}

#if __has_include(<nvtx3/nvToolsExt.h>)

std::string ranges;

/// Attaches as a profiler does, through NVTX's table of callbacks.
int attach_profiler(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set = [&](int id, auto* function) { *table[id] = reinterpret_cast<NvtxFunctionPointer>(function); };
  set(NVTX_CBID_CORE2_DomainCreateA, +[](const char*) { return reinterpret_cast<nvtxDomainHandle_t>(&ranges); });
  set(
      NVTX_CBID_CORE2_DomainRangePushEx, +[](nvtxDomainHandle_t, const nvtxEventAttributes_t* range) {
        ranges += detail::text({"<", range->message.ascii});
        return 0;
      });
  set(NVTX_CBID_CORE2_DomainRangePop, +[](nvtxDomainHandle_t) { return ranges += '>', 0; });
  return 1;
}

TEST_CASE("under a profiler" * only_in_child) {
  InitializeInjectionNvtx2_fnptr = attach_profiler;
  eval(sigmoid(square_of_ones(device) - 2));
  check_phrases(ranges, {"<gemm", "<map sigmoid("});
  CHECK_EQ(count_of(ranges, "<"), count_of(ranges, ">"));
}

TEST_CASE("launches carry NVTX ranges") { run_child("under a profiler", "SINTER_PRODUCTS=cublas"); }

#endif

}  // namespace
}  // namespace sinter::test
