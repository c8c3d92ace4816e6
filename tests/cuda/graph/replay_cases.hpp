#pragma once

// What a replay computes, and what it asks of CUDA.

#include <cuda_profiler_api.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/graph/network.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a replayed step gives the results of the plain loop") {
  const Network plain;
  const Network replayed;
  int calls = 0;
  const auto step = capture(device, [&] { ++calls, replayed.step(); });
  replayed.check_matches(plain);  // Nothing has run.
  plain.step();
  const float first_loss = plain.loss.item();
  for (int i = 1; i < 10; ++i) plain.step();
  for (int i = 0; i < 10; ++i) step();
  replayed.check_matches(plain);
  CHECK_LT(replayed.loss.item(), first_loss / 2);
  CHECK_EQ(calls, 1);
}

TEST_CASE("three plain steps" * only_in_child) {
  const Network network;
  network.step();
  cudaProfilerStart();
  for (int i = 0; i < 3; ++i) network.step();
  cudaProfilerStop();
  CHECK_GT(network.loss.item(), 0);
}

TEST_CASE("three replays" * only_in_child) {
  const Network network;
  const auto step = capture(device, [&] {
    network.x.assign(dropout(network.x, 0.1));
    network.step();
  });
  step();
  cudaProfilerStart();
  for (int i = 0; i < 3; ++i) step();
  cudaProfilerStop();
  CHECK_GT(network.loss.item(), 0);
}

TEST_CASE("a warm step neither allocates, copies nor waits, and a replay is one launch" * only_on_simulator) {
  const Trace plain("three plain steps");
  const Trace replayed("three replays");
  for (const Trace* trace : {&plain, &replayed}) {
    CHECK_EQ(trace->allocations(), 0);
    CHECK_EQ(trace->count("copy") + trace->count("fill"), 0);
    CHECK_EQ(trace->count("wait"), 0);
  }
  CHECK_EQ(plain.count("gemm") + plain.count("kernel"), 3 * 6);
  CHECK_EQ(replayed.count("graph"), 3);
  CHECK_EQ(replayed.count("gemm") + replayed.count("kernel"), replayed.graph_nodes());
}

TEST_CASE("a graph keeps its memory, reuses its temporaries, and gives all of it back") {
  const MemoryStats before = memory_stats(device);
  Vector result;
  {
    Vector x = pair(1, 2);
    const auto step = capture(device, [&] {
      Vector chain = x + 1;
      for (int i = 0; i < 20; ++i) chain = eval(chain + 1);
      result = chain;
    });
    CHECK_EQ(memory_stats(device).in_use - before.in_use, 3 * detail::cuda::size_class(8).capacity);
    x = Vector();
    const std::vector<Vector> others = {pair(7, 7), pair(7, 7), pair(7, 7)};
    step();
    check_equal(result, {22, 23});
    for (const Vector& other : others) check_equal(other, {7, 7});
    result.assign(0);
    const Stream stream(device);
    const StreamScope scope(stream);
    hold_up(stream);
    step();
  }
  const std::vector<Vector> others = {pair(7, 7), pair(7, 7), pair(7, 7)};
  check_equal(result, {22, 23});
  for (const Vector& other : others) check_equal(other, {7, 7});
  result = Vector();
  CHECK_EQ(memory_stats(device).in_use - before.in_use, others.size() * detail::cuda::size_class(8).capacity);
  CHECK_EQ(memory_stats(device).scratch, before.scratch);
}

TEST_CASE("each replay reads host tensors again, and lists of numbers are frozen") {
  const Vector total = pair(0, 0);
  Tensor batch = pinned(ones<float>({2}));
  std::optional step = capture(device, [&] {
    total += batch.to(device);
    total += full<float>({2}, 100).to(device);
    total += pair(10, 20);
  });
  (*step)();
  check_equal(total, {111, 121});
  batch.assign(2);
  hold_up(current_stream(device));
  (*step)();
  step.reset();
  batch = Tensor<float, 1>();
  batch = pinned(full<float>({2}, 7));
  check_equal(total, {223, 243});
}

TEST_CASE("the user's kernels and scopes are recorded too") {
  const Vector x = pair(0, 1);
  const Stream side(device);
  const auto step = capture(device, [&] {
    add_one<<<1, 2, 0, current_stream(device)>>>(x.data());
    side.wait(current_stream(device));
    {
      const StreamScope scope(side);
      x += x;
      add_one<<<1, 2, 0, side>>>(x.data());
    }
    current_stream(device).wait(Event(side));
  });
  synchronize(device);
  check_equal(x, {0, 1});
  step();
  check_equal(x, {3, 5});
}

TEST_CASE("a reduction over many blocks can be replayed") {
  const Vector x = ones<float>({1 << 16}, device);
  const Vector total = zeros<float>({1}, device);
  const auto step = capture(device, [&] { total += sum(square(x)); });
  step(), step();
  check_equal(total, {1 << 17});
}

}  // namespace
}  // namespace sinter::test
