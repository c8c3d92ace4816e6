#pragma once

// cuBLAS's handles and plans: when they are made, how long they are kept, and which threads share them.

#include <random>
#include <string>
#include <thread>
#include <vector>

#include "cuda/gemm/products.hpp"
#include "cuda/observed_calls.hpp"
#include "cuda/staging.hpp"

namespace sinter::test {
namespace {

TEST_CASE("capturing the first products" * only_in_child) {
  Random random;
  Product fused(random, f32, {}, 8, 8, 8), tabled(random, f32, {2, 3}, 4, 4, 8);
  fused.add_bias(random);
  tabled.a = lay_out(random, tabled.shape(4, 8), heads_inside);
  tabled.add(Addend::in_place, 1);
  const GemmCall first = fused.upload(), second = tabled.upload();
  GemmRemainder left;
  const auto replay = capture(device, [&] {
    left = gpu::gemm<float>(device, first);
    gpu::gemm<float>(device, second);
  });
  CHECK_EQ(difference(tabled.d.download(f32), tabled.d.host, 0), "");
  replay();
  replay();
  CHECK_EQ(fused.mistake(left), "");
  tabled.alpha = 2;
  CHECK_EQ(tabled.mistake({}), "");
}

// Only a new process is sure to have no handle and no plan yet.
TEST_CASE("products are captured cold, and replayed") { run_child("capturing the first products"); }

TEST_CASE("the plan cache is bounded and keeps what is in use") {
  Random random;
  GemmCall call = Product(random, f32, {}, 8, 8, 8).upload();
  const auto key_for = [&](Index rows) {
    call.m = rows;
    return gpu::plan_key(call, gpu::gemm_types<float>(), {}, 0);
  };
  gpu::Launch launch(device, {"gemm"});
  blas::Handle* const handle = gpu::BlasContext::of(launch, device).handle();
  gpu::PlanCache cache;
  const gpu::Plan* in_use = cache.add(launch, handle, key_for(1), nullptr);
  constexpr Index last = 4 * gpu::PlanCache::capacity;
  for (Index rows = 2; rows <= last; ++rows) {
    cache.add(launch, handle, key_for(rows), nullptr);
    if (cache.find(key_for(1)) != in_use) FAIL("evicted by ", rows);
  }
  int kept = 0, kept_of_the_last = 0;
  for (Index rows = 1; rows <= last; ++rows) {
    const bool found = cache.find(key_for(rows)) != nullptr;
    kept += found;
    kept_of_the_last += found && rows > last - 100;
  }
  CHECK_LE(kept, gpu::PlanCache::capacity);
  CHECK_EQ(kept_of_the_last, 100);
}

blas::Handle* handle_of_this_thread() {
  gpu::Launch launch(device, {"gemm"});
  return gpu::BlasContext::of(launch, device).handle();
}

TEST_CASE("a thread has its own handle, which passes on when it ends") {
  blas::Handle* const ours = handle_of_this_thread();
  blas::Handle *first = nullptr, *second = nullptr;
  std::thread([&] { first = handle_of_this_thread(); }).join();
  std::thread([&] { second = handle_of_this_thread(); }).join();
  CHECK_NE(first, ours);
  CHECK_EQ(second, first);
}

TEST_CASE("a thread binds a context once, even if it inherits its handle") {
  for (int round = 0; round < 2; ++round) {
    std::thread([] {
      handle_of_this_thread();
      CHECK_EQ(std::exchange(gpus_set_on_thread, 0), 1);
      handle_of_this_thread();
      CHECK_EQ(gpus_set_on_thread, 0);
    }).join();
  }
}

TEST_CASE("threads multiply at once on one stream") {
  std::string mistakes[4];
  std::vector<std::thread> threads;
  for (unsigned t = 0; t < 4; ++t) {
    threads.emplace_back([&mistakes, t] {
      Random random{std::mt19937(t)};
      for (int i = 0; i < 40; ++i) {
        Product p = random_product(random);
        mistakes[t] += p.mistake(p.type.gemm(device, p.upload()));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::string& mistake : mistakes) CHECK_EQ(mistake, "");
}

}  // namespace
}  // namespace sinter::test
