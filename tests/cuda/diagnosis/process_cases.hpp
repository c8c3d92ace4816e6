#pragma once

// CUDA in the child of a fork, and after main has returned.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "cuda/diagnosis/probes.hpp"

namespace sinter::test {
namespace {

TEST_CASE("CUDA in the child of a fork") {
  const auto threaded_sum = [] { return sum(ones<float>({1 << 20}) * 2).item(); };
  set_num_threads(2);
  CHECK_EQ(threaded_sum(), 1 << 21);
  Tensor x = square_of_ones(device);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::string error = message_of<DeviceError>([&] { x += 1; });
    const bool explained = holds(error, "fork") && holds(error, "exec") && holds(report(), "made by fork");
    x = Tensor<float, 2, Cuda>();
    _exit((explained ? 0 : 1) + (device_count() == 0 ? 0 : 2) + (threaded_sum() == 1 << 21 ? 0 : 4));
  }
  int status = -1;
  REQUIRE_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  check_equal(x, {2, 2, 2, 2});
}

Tensor<float, 2, Cuda> outlives_main;

struct Survivors {
  Tensor<float, 2, Cuda> made_before_main = square_of_ones(device);
  Tensor<float, 1> host = pinned(ones<float>({4}));
  Stream stream{device};
  Event event{stream};
  detail::GraphOn<Cuda> graph = capture(device, [this] { outlives_main = eval(made_before_main + 1); });
  Tensor<float, 1, Cuda> wrapped = wrap(made_before_main.data(), {4}, device, made_before_main);
};

/// Destroyed after CUDA has shut down, since it was made before CUDA started.
std::vector<Survivors> survivors;
const bool made_survivors = std::getenv("SURVIVORS") != nullptr && (survivors.emplace_back(), true);

TEST_CASE("leaving tensors behind" * only_in_child) {
  REQUIRE(made_survivors);
  check_equal(survivors[0].wrapped, {2, 2, 2, 2});
  const StreamScope scope(survivors[0].stream);
  survivors[0].graph();
  check_equal(outlives_main, {3, 3, 3, 3});
  survivors[0].wrapped.assign(survivors[0].host.to(device));
}

TEST_CASE("tensors, streams and graphs that outlive main exit cleanly") {
  const std::string output = run_child("leaving tensors behind", "SURVIVORS=1");
  INFO(output);
  CHECK(output.ends_with("Status: SUCCESS!\n"));
}

}  // namespace
}  // namespace sinter::test
