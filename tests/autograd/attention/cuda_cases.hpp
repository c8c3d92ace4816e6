#pragma once

// What attention promises on a GPU alone: its launches, and replays.

#include <cuda_profiler_api.h>

#include "cases.hpp"
#include "cuda/staging.hpp"

namespace sinter::test::attending {

TEST_CASE("one graph serves every length of a cache, and drops other weights at each replay") {
  Dice dice(5);
  const Tensor q = dice.tensor<float>(Shape<4>{{1, 2, 1, 8}});
  const Tensor cache = dice.tensor<float>(Shape<4>{{1, 1, 700, 8}});
  const Tensor count = count_of(1);
  const Tensor result = zeros_like(q), thinned = zeros_like(q);
  const auto replay = capture(device, [&] {
    result.assign(attention(q, cache, cache, key_count(count)));
    thinned.assign(attention(q, cache, cache, dropped(0.5)));
  });
  Values earlier;
  for (const Index keys : {1, 700, 129, 64, 385}) {
    count.assign(keys);
    replay();
    Reference reference{array_of(q), array_of(cache), array_of(cache)};
    reference.counts = everywhere(static_cast<double>(keys));
    check_close(result, reference.run(array_of(q)));
    CHECK(values(thinned) != earlier);
    earlier = values(thinned);
  }
}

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
