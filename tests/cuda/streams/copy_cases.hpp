#pragma once

// Copies from the host and between GPUs.

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/streams/vectors.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a pinned source is not recycled before its copy has run") {
  Tensor source = pinned(ones<float>({length}));
  cudaPointerAttributes attributes{};
  require_cuda(cudaPointerGetAttributes(&attributes, source.data()));
  CHECK_EQ(attributes.type, cudaMemoryTypeHost);
  hold_up(handle());
  const Vector copy = source.to(device);
  source = Tensor<float, 1>();
  const Tensor next = pinned(full<float>({length}, 7));
  check_equal(copy, all(1));
  check_equal(next, all(7));
}

TEST_CASE("any other source may be changed as soon as the copy returns") {
  float* own_pinned = nullptr;
  require_cuda(cudaMallocHost(&own_pinned, length * sizeof(float)));
  for (const Tensor<float, 1>& source : {empty<float>({length}), wrap(own_pinned, {length})}) {
    source.assign(1);
    hold_up(handle());
    const Vector copy = source.to(device);
    source.assign(7);
    check_equal(copy, all(1));
  }
  require_cuda(cudaFreeHost(own_pinned));
}

TEST_CASE("a copy of several staging pieces arrives whole") {
  const Tensor source = arange<std::int32_t>(2 * detail::cuda::staging_piece / 4 + 5);
  CHECK(source.to(device).to_vector() == source.to_vector());
  CHECK(empty<float>({0}).to(device).to_vector().empty());
}

int current_ordinal() {
  int ordinal = -1;
  require_cuda(cudaGetDevice(&ordinal));
  return ordinal;
}

TEST_CASE("on two GPUs" * only_in_child) {
  const Cuda other{1};
  const Stream here(device);
  const Stream there(other);
  const StreamScope on_here(here);
  const StreamScope on_there(there);
  CHECK(cudaStream_t(current_stream(other)) == cudaStream_t(there));
  for (const int callers : {0, 1}) {
    const Vector x = filled(1);
    require_cuda(cudaSetDevice(0));
    hold_up(here);
    require_cuda(cudaSetDevice(callers));
    x += 1;
    const Vector copy = x.to(other);
    x += 10;
    check_equal(x, all(12));
    const auto step = capture(other, [&] { copy += 1; });
    step();
    check_equal(copy.to(device), all(3));
    here.wait(there);
    synchronize(other);
    check_throws<OutOfMemory>([&] { empty<float>({Index{1} << 40}, other); }, {"Cuda{1}"});
    check_throws<ValueError>([&] { wrap(x.data(), {length}, other); }, {"is on Cuda{0}, not on Cuda{1}"});
    check_throws<ValueError>([&] { (void)capture(other, [&] { x += 1; }); }, {"uses Cuda{0}", "Cuda{1} is recorded"});
    CHECK_EQ(current_ordinal(), callers);
  }
}

TEST_CASE("copies between GPUs keep their order, and the caller's current device is left alone") {
  if (is_simulated()) {
    run_child("on two GPUs", "GPUSIM_DEVICES=90,90");
    run_child("on two GPUs", "GPUSIM_DEVICES=90,120");  // These are not peers.
  } else if (has_gpus(2)) {
    run_child("on two GPUs");
  }
}

}  // namespace
}  // namespace sinter::test
