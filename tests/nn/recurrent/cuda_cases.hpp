#pragma once

// What recurrent layers promise on a GPU alone: their launches.

#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#include "usage_cases.hpp"

namespace sinter::test::recurrent {

template <class M>
void run_passes(Index steps, bool trains) {
  const M module(8, 32, device, {.bidirectional = true});
  const Variable x = track(ones<float>({8, steps, 8}, device));
  const Tensor h = zeros<float>({2, 8, 32}, device);
  const Tensor lengths = lengths_of(Sizes(8, 2));
  const Variable outputs = call(module, x, h, h, lengths)[0];
  if (trains) Variable(sum(square(outputs))).backward();
}

inline void profile_both(Index steps, bool trains) {
  require_cuda(cudaProfilerStart());
  run_passes<nn::LSTM<float, Device>>(steps, trains);
  run_passes<nn::GRU<float, Device>>(steps, trains);
  synchronize(device);
  require_cuda(cudaProfilerStop());
}

TEST_CASE("3 recurrent steps forward" * only_in_child) { profile_both(3, false); }
TEST_CASE("5 recurrent steps forward" * only_in_child) { profile_both(5, false); }
TEST_CASE("3 recurrent steps both ways" * only_in_child) { profile_both(3, true); }
TEST_CASE("5 recurrent steps both ways" * only_in_child) { profile_both(5, true); }

TEST_CASE("a step of both directions is one launch forward and one backward" * only_on_simulator) {
  const auto launches = [](const char* name) {
    const Trace trace(name);
    return trace.count("kernel") + trace.count("gemm") + trace.count("copy");
  };
  constexpr int more_steps = 2 * (5 - 3);
  CHECK_EQ(launches("5 recurrent steps forward") - launches("3 recurrent steps forward"), more_steps);
  CHECK_EQ(launches("5 recurrent steps both ways") - launches("3 recurrent steps both ways"), 2 * more_steps);
}

TEST_CASE("recurrent layers are right where cuBLAS runs their products") {
  run_child("recurrent layers of random sizes agree*", "SINTER_PRODUCTS=cublas");
}

}  // namespace sinter::test::recurrent
