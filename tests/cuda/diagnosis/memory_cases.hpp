#pragma once

// Running out of GPU memory.

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

TEST_CASE("running out of memory leaves the program able to go on") {
  const Tensor held = ones<float>({1 << 18}, device);
  check_throws<OutOfMemory>([] { empty<float>({Index{1} << 40}, device); },
                            {"Cuda{0} is out of memory", "asked for 4398046511104 bytes", "in use", "cached", "free"});
  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);
  CHECK_EQ(sum(held).item(), 1 << 18);
}

TEST_CASE("in 64 MiB" * only_in_child) {
  const auto mebibytes = [](Index count) { return empty<std::uint8_t>({count << 20}, device); };
  const Stream stream(device);
  {
    const StreamScope scope(stream);
    mebibytes(40);
  }
  CHECK_GE(memory_stats(device).cached, 40 << 20);
  const Tensor held = mebibytes(48);
  check_throws<OutOfMemory>([&] { mebibytes(20); }, {"(20 MiB), with 50331648 bytes (48 MiB) in use, 0 bytes cached",
                                                     "16777216 bytes (16 MiB) free"});
  mebibytes(12);
  const auto graph = capture(device, [&] { mebibytes(14); });
  check_throws<OutOfMemory>([&] { (void)capture(device, [&] { mebibytes(4); }); }, {"(4 MiB)"});
  graph();
}

TEST_CASE("cached memory is given up before an allocation fails" * only_on_simulator) {
  run_child("in 64 MiB", "GPUSIM_MEMORY_MB=64");
}

}  // namespace
}  // namespace sinter::test
