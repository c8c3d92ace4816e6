#pragma once

// A capture that is refused, and a training step in which each allocation or call fails in turn.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "cuda/graph/network.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a refused body runs nothing, leaks nothing, and leaves the stream usable") {
  Vector x = pair(1, 2);
  const auto increment = capture(device, [&] { x += 1; });
  const std::size_t in_use = memory_stats(device).in_use;
  const auto recording = [&](auto mistake) {
    return [&x, mistake] {
      (void)capture(device, [&] {
        x += eval(x + 1);
        mistake();
      });
    };
  };
  check_throws<ValueError>(recording([] { current_stream(device).synchronize(); }), {"capture: the body waits"});
  Vector other = pair(0, 0);
  check_throws<ValueError>(recording([&] { other.assign(x + 1), std::swap(x, other); }), {"rebinds"});
  other = {};
  check_throws<ValueError>(recording([] { const StreamScope scope(nullptr); }), {"would run once"});
  const auto stray_launch = [&] { add_one<<<1, 2>>>(x.data()); };
  check_throws<DeviceError>(recording(stray_launch), {"default stream", "current_stream(device)"});
  check_throws<DeviceError>(recording([&] { stray_launch(), x += 1; }), {"default stream"});

  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);
  CHECK_EQ(memory_stats(device).in_use, in_use);
  check_equal(x, {1, 2});
  increment();
  capture(device, [&] { x += 1; })();
  capture(device, [] {})();
  check_equal(x, {3, 4});
}

/// Runs a step that may throw a Kind, and then checks that nothing leaked and that the next step is right. Returns
/// the message.
template <class Kind>
std::string try_step(bool captured, void (*arm)() = [] {}) {
  const Network network;
  const std::size_t in_use = memory_stats(device).in_use;
  const auto step = [&] { captured ? capture(device, [&] { network.step(); })() : network.step(); };
  arm();
  std::string error = message_of<Kind>(step);
  if (error.empty() && std::getenv("GPUSIM_FAIL") != nullptr) return error;  // It would strike the next step.
  const int failures_left = std::exchange(planned.failures, 0);
  CHECK_EQ(memory_stats(device).in_use, in_use);
  CHECK_EQ(cudaPeekAtLastError(), cudaSuccess);

  // The failed step may have updated one layer, so the reference starts from where it stopped.
  Network reference;
  reference.w1.assign(network.w1);
  reference.w2.assign(network.w2);
  step();
  reference.step();
  network.check_matches(reference);
  return failures_left > 0 ? "not reached" : error;
}

TEST_CASE("each allocation of a step fails in turn") {
  static int successes = 0;
  static int failures = 0;
  const auto arm = [] {
    detail::cuda::current_queue(device).scratch.workspace = {};
    detail::cuda::release_cached(detail::cuda::gpu_of(device));
    planned = {successes, failures};
  };
  for (const bool captured : {false, true}) {
    for (successes = 0;; ++successes) {
      INFO("allocation ", successes, ", captured: ", captured);
      failures = 1;
      const std::string after_retry = try_step<OutOfMemory>(captured, arm);
      if (after_retry == "not reached") break;
      CHECK_EQ(after_retry, "");
      failures = 2;
      check_phrases(try_step<OutOfMemory>(captured, arm), {"Cuda{0} is out of memory: asked for"});
    }
    CHECK_GE(successes, 4);  // h, d, dh and the workspace
  }
}

TEST_CASE("a step in which a call fails" * only_in_child) {
  const bool captured = std::getenv("CAPTURED") != nullptr;
  const bool no_memory = std::getenv("NO_MEMORY") != nullptr;
  const std::string error = no_memory ? try_step<OutOfMemory>(captured) : try_step<DeviceError>(captured);
  std::printf("error: %s\n", error.c_str());
}

/// Fails the first call of `function` with `code`, then the second, and so on until the step makes no more.
void check_each_call_fails(const char* function, int at_least, int code, const char* message,
                           const char* settings = "") {
  for (int call = 1;; ++call) {
    const std::string failure = detail::text(
        {"GPUSIM_LT=on SINTER_PRODUCTS=cublas ", settings, " GPUSIM_FAIL=", function, ":", call, ":", code});
    INFO(failure);
    const std::string output = run_child("a step in which a call fails", failure);
    if (call > at_least && holds(output, "error: \n")) return;
    REQUIRE_MESSAGE(holds(output, message), output);
  }
}

TEST_CASE("each cuBLAS call of a step fails in turn" * only_on_simulator) {
  constexpr int gemms = 5;
  check_each_call_fails("cublasLtMatmul", gemms, 13, "cublasLtMatmul failed on Cuda{0} with");
  check_each_call_fails("cublasLtMatmul", gemms, 13, "EXECUTION_FAILED", "CAPTURED=1");
  check_each_call_fails("cublasLtMatmul", gemms, 3, "out of memory: cublasLtMatmul", "NO_MEMORY=1");
  check_each_call_fails("cublasGemm", gemms, 13, "EXECUTION_FAILED", "GPUSIM_LT=off");
  check_each_call_fails("cublasSetStream_v2", gemms, 14, "cublasSetStream failed", "GPUSIM_LT=off");
  check_each_call_fails("cublasSetWorkspace_v2", gemms, 14, "cublasSetWorkspace failed", "GPUSIM_LT=off");
  check_each_call_fails("cublasLtMatmulAlgoGetHeuristic", gemms, 14, "INTERNAL_ERROR");
  // The simulator makes descriptors through the Init functions.
  for (const char* function :
       {"cublasLtMatmulDescInit_internal", "cublasLtMatrixLayoutInit_internal", "cublasLtMatmulPreferenceInit_internal",
        "cublasLtMatmulDescSetAttribute", "cublasLtMatmulPreferenceSetAttribute"}) {
    check_each_call_fails(function, gemms, 3, "out of memory", "NO_MEMORY=1");
  }
  check_each_call_fails("cublasSetMathMode", 1, 14, "cublasSetMathMode failed");
  check_each_call_fails("cublasCreate_v2", 1, 3, "out of memory: cublasCreate", "NO_MEMORY=1");
  check_each_call_fails("cublasCreate_v2", 1, 1, "cublasCreate failed", "CAPTURED=1");
}

TEST_CASE("each call that makes or replays a graph fails in turn" * only_on_simulator) {
  check_each_call_fails("cudaStreamBeginCapture", 1, 999, "cudaStreamBeginCapture failed", "CAPTURED=1");
  check_each_call_fails("cudaGraphInstantiate", 1, 2, "out of memory", "CAPTURED=1 NO_MEMORY=1");
  check_each_call_fails("cudaGraphLaunch", 1, 999, "cudaGraphLaunch failed", "CAPTURED=1");
}

}  // namespace
}  // namespace sinter::test
