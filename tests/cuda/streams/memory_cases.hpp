#pragma once

// The allocator, and the user's own GPU memory.

#include <cuda_profiler_api.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <memory>

#include "cuda/streams/vectors.hpp"

namespace sinter::test {
namespace {

TEST_CASE("size classes hold their requests and waste little") {
  detail::cuda::SizeClass before = detail::cuda::size_class(0);
  for (std::size_t bytes = 513; bytes < std::size_t{1} << 28; bytes = before.capacity + 1) {
    const detail::cuda::SizeClass size = detail::cuda::size_class(bytes);
    CHECK_GE(size.capacity, bytes);
    CHECK_LE(size.capacity, bytes + bytes / 4);
    CHECK_EQ(detail::cuda::size_class(size.capacity).capacity, size.capacity);
    CHECK_EQ(size.index, before.index + (before.index < detail::cuda::large_class ? 1 : 0));
    before = size;
  }
}

TEST_CASE("memory_stats follows tensors") {
  constexpr std::size_t bytes = 3 << 20;
  const MemoryStats before = memory_stats(device);
  Tensor x = empty<std::uint8_t>({bytes}, device);
  const MemoryStats during = memory_stats(device);
  CHECK_EQ(reinterpret_cast<std::uintptr_t>(x.data()) % 256, 0);
  CHECK_EQ(during.in_use, before.in_use + bytes);
  CHECK_GE(during.peak_in_use, during.in_use);
  x = Tensor<std::uint8_t, 1, Cuda>();
  CHECK_EQ(memory_stats(device).in_use, before.in_use);
  CHECK_EQ(memory_stats(device).cached, during.cached + bytes);
}

TEST_CASE("a large block goes back to the pool when another size is wanted") {
  empty<std::uint8_t>({100 << 20}, device);
  const std::size_t cached = memory_stats(device).cached;
  empty<std::uint8_t>({90 << 20}, device);
  CHECK_LT(memory_stats(device).cached, cached + (90 << 20));
}

void feed_batches(const Tensor<float, 1>& batch, const Vector& total, int count) {
  for (int i = 0; i < count; ++i) {
    total += batch.to(device);
    CHECK_GT(sum(total).item(), 0);
  }
}

TEST_CASE("a loop that uploads" * only_in_child) {
  const Vector total = filled(0);
  const Tensor batch = ones<float>({length});
  feed_batches(batch, total, 2);
  cudaProfilerStart();
  feed_batches(batch, total, 5);
  cudaProfilerStop();
  check_equal(total, all(7));
}

TEST_CASE("a warm loop allocates nothing, and waits only to read" * only_on_simulator) {
  const Trace trace("a loop that uploads");
  CHECK_EQ(trace.allocations(), 0);
  CHECK_EQ(trace.count("copy"), 10);
  CHECK_EQ(trace.count("wait"), 5);
}

TEST_CASE("a failure to pin memory is tried again" * only_on_simulator) {
  run_child("a loop that uploads", "GPUSIM_FAIL=cudaHostAlloc:1:2");
}

TEST_CASE("empty_cache gives back what no tensor holds") {
  const Vector kept = filled(1);
  constexpr Index count = Index{1} << 24;
  empty<float>({count}, device);
  const MemoryStats before = memory_stats(device);
  REQUIRE_GE(before.cached, count * sizeof(float));
  empty_cache(device);
  CHECK_LT(memory_stats(device).cached, before.cached);
  CHECK_EQ(memory_stats(device).in_use, before.in_use);
  check_equal(kept, all(1));
  check_throws<ValueError>([] { (void)capture(device, [] { empty_cache(device); }); }, {"empty_cache"});
}

TEST_CASE("without a pool" * only_in_child) {
  const Vector x = filled(1);
  CHECK(detail::cuda::gpu_of(device).pool == nullptr);
  const auto step = capture(device, [&] { x += eval(x * 2); });
  step();
  check_throws<OutOfMemory>([] { empty<float>({Index{1} << 40}, device); }, {"0 bytes cached"});
  check_equal(x, all(3));
}

TEST_CASE("a GPU without pools uses cudaMalloc" * only_on_simulator) {
  run_child("without a pool", "GPUSIM_FAIL=cudaMemPoolCreate:1:801");
}

TEST_CASE("wrap takes only memory that the GPU can use") {
  float on_stack[4] = {};
  check_throws<ValueError>([&] { wrap(on_stack, {4}, device); }, {"wrap:", "host memory", ".to(device)"});
  float* memory = nullptr;
  require_cuda(cudaMalloc(&memory, length * sizeof(float)));
  check_throws<ValueError>([&] { wrap(memory, {Index{1} << 40}, device); }, {"runs past the end"});

  // The owner writes over the memory on a stream that knows nothing of ours.
  const auto owner = [](float* data) {
    require_cuda(cudaMemset(data, 0, length * sizeof(float)));
    require_cuda(cudaStreamSynchronize(nullptr));
  };
  const Stream stream(device);
  const StreamScope scope(stream);
  Vector wrapped = wrap(memory, {length}, device, std::unique_ptr<float, decltype(owner)>(memory, owner));
  wrapped.assign(3);
  stream.synchronize();
  hold_up(stream);
  const Vector doubled = wrapped * 2;
  wrapped = Vector();
  check_equal(doubled, all(6));
  check_equal(wrap(memory, {length}, device), all(0));
  require_cuda(cudaFree(memory));
}

}  // namespace
}  // namespace sinter::test
