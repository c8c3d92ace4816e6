#pragma once

// What recurrent layers promise on a GPU alone: their launches, and replays.

#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#include "usage_cases.hpp"

namespace sinter::test::recurrent {

TEST_CASE("one graph trains a recurrent layer on any lengths, and carries its state") {
  const nn::GRU gru(2, 3, device, {.bidirectional = true});
  optim::SGD optimizer(gru);
  const Tensor x = randn<float>({2, 3, 2}, device);
  const Tensor lengths = lengths_of({3, 3});
  const Tensor replayed = zeros<float>({2, 2, 3}, device);
  const auto step = [&](const Tensor<float, 3, Device>& carried) {
    optimizer.zero_grad();
    const auto [outputs, h] = gru(track(x), carried, lengths);
    carried.assign(detach(h));
    Variable(sum(square(outputs))).backward();
  };
  const auto replay = capture(device, [&] { step(replayed); });
  for (const Sizes& next : {Sizes{1, 3}, Sizes{2, 0}}) {
    lengths.assign(lengths_of(next));
    const Tensor eager = clone(replayed);
    replay();
    const std::vector<Values> gradients = gradients_of(gru);
    step(eager);
    CHECK(gradients == gradients_of(gru));
    check_equal(replayed, values(eager));
  }
}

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
