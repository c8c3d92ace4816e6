#pragma once

// One GPU of several that cannot be used: a bad ordinal, or a card that the program was not built for.

#include <cuda_runtime.h>

#include <cstdio>
#include <string>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

TEST_CASE("using GPU 1" * only_in_child) {
  const std::string error = message_of<DeviceError>([] { square_of_ones(Cuda{1}); });
  std::printf("error: %s\n%s\n", error.c_str(), report().c_str());
  CHECK_EQ(diagnose().usable.size(), 1);
  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);
  check_equal(square_of_ones(Cuda{0}), {2, 2, 2, 2});
}

TEST_CASE("an ordinal past the count") {
  check_throws<DeviceError>([] { square_of_ones(Cuda{device_count()}); }, {"cannot be used", "number"});
  check_throws<DeviceError>([] { memory_stats(Cuda{-1}); }, {"Cuda{-1} cannot be used"});
  check_phrases(run_child("using GPU 1", "CUDA_VISIBLE_DEVICES=0"),
                {"error: Cuda{1} cannot be used: there is one GPU, and it is number 0", "renumbers"});
  CHECK(holds(detail::cuda::explain_ordinal(4), "there are 4 GPUs, numbered 0 to 3"));
}

TEST_CASE("a card that is older than the toolkit supports" * only_on_simulator) {
  check_phrases(run_child("using GPU 1", "GPUSIM_DEVICES=90,61"),
                {"error: Cuda{1} cannot be used: CUDA 13.", "has dropped", "sm_61", "Cuda{0} is usable"},
                {"CMAKE_CUDA_ARCHITECTURES"});
}

/// The architectures of this file, each after a semicolon.
std::string built_architectures() {
  std::string built;
#ifdef __CUDA_ARCH_LIST__
  for (const int architecture : {__CUDA_ARCH_LIST__}) built += detail::text({";", architecture / 10});
#endif
  return built;
}

// A build for architecture 75 runs on every card that the toolkit supports.
TEST_CASE("a program that was not built for one of the cards" *
          doctest::skip(!is_simulated() || built_architectures().starts_with(";75"))) {
  const std::string built = built_architectures();
  const std::string output = run_child("using GPU 1", "GPUSIM_DEVICES=90,75");
  check_phrases(output, {"error: Cuda{1} cannot be used", "sm_75), architecture 75), but for " + built.substr(1, 2)});
  CHECK_EQ(count_of(output, "-DCMAKE_CUDA_ARCHITECTURES=\"75" + built + "\""), 2);
}

TEST_CASE("one kernel lacks an image" * only_in_child) {
  check_throws<DeviceError>([] { square_of_ones(device); },
                            {"cannot run on Cuda{0}", "only PTX", "CMAKE_CUDA_ARCHITECTURES"});
  check_equal(square_of_ones(device), {2, 2, 2, 2});
  static const int another_file[] = {1210};
  static const detail::cuda::BuiltFile built(another_file);
  check_phrases(detail::cuda::explain_missing_image(0), {"only some of this program's .cu files", ";121\""});
}

TEST_CASE("a launch that finds no code for its card" * only_on_simulator) {
  run_child("one kernel lacks an image", "GPUSIM_FAIL=cudaLaunchKernel:1:222");
}

}  // namespace
}  // namespace sinter::test
