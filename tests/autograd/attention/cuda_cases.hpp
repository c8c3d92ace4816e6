#pragma once

// What attention promises on a GPU alone: its launches.

#include <cuda_profiler_api.h>

#include "cases.hpp"
#include "cuda/staging.hpp"

namespace sinter::test::attending {

TEST_CASE("both passes of an attention over grouped heads with a bias" * only_in_child) {
  const Variable q = parameter(transpose<1, 2>(ones<float>({2, 70, 4, 8}, device)));
  const Variable k = parameter(ones<float>({2, 2, 90, 8}, device));
  const Variable v = parameter(ones<float>({2, 2, 90, 8}, device));
  const Variable bias = parameter(zeros<float>({4, 70, 90}, device));
  require_cuda(cudaProfilerStart());
  Variable(sum(attention(q, k, v, biased_by(bias), causal, dropped(0.1)))).backward();
  synchronize(device);
  require_cuda(cudaProfilerStop());
}

TEST_CASE("attention is one launch forward, and three backward with the sum for a bias" * only_on_simulator) {
  const Trace trace("both passes of an attention over grouped heads with a bias");
  constexpr int for_the_loss = 1;
  CHECK_EQ(trace.count("kernel") + trace.count("gemm") + trace.count("copy"), 1 + for_the_loss + 3);
}

}  // namespace sinter::test::attending
