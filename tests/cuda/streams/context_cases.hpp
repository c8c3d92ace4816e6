#pragma once

// Which GPUs get a context. Each context takes some hundred megabytes of its GPU.

#include <thread>

#include "cuda/observed_calls.hpp"
#include "cuda/streams/vectors.hpp"

namespace sinter::test {
namespace {

/// Answers as the driver does, from the calls that make a context.
int context_state_from_calls(int ordinal, unsigned* /*flags*/, int* is_active) {
  *is_active = static_cast<int>(gpus_ever_set >> ordinal & 1);
  return 0;
}

TEST_CASE("working on the second GPU only" * only_in_child) {
  REQUIRE_GE(device_count(), 2);
  // The simulator has no driver interface.
  if (is_simulated()) *detail::cuda::driver::get_context_state = context_state_from_calls;
  const Cuda second{1};
  const auto work = [&] {
    const Vector x = filled(1, second);
    x += 1;
    check_equal(x, all(2));
    synchronize(second);
  };
  work();
  std::thread(work).join();
  std::thread([] { pinned(empty<float>({1 << 18})); }).join();
  CHECK_EQ(gpus_ever_set.load(), 0b10);
  CHECK(detail::cuda::driver::lacks_context(Cuda{0}));

  require_cuda(cudaSetDevice(0));
  work();
  CHECK(detail::cuda::current_device() == Cuda{0});
}

TEST_CASE("a GPU that nothing uses gets no context, and one that the program chose is restored") {
  if (is_simulated()) {
    run_child("working on the second GPU only", "GPUSIM_DEVICES=90,90");
  } else if (has_gpus(2)) {
    run_child("working on the second GPU only");
  }
}

}  // namespace
}  // namespace sinter::test
