// Capture and replay, and a training step in which each call fails in turn.

#include <cuda_profiler_api.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

/// Of the allocations that the library asks CUDA for, `failures` fail after the next `successes`. The simulator fails
/// only one call, which the retry would hide.
struct {
  int successes = 0;
  int failures = 0;
} planned;

cudaError_t allocate_as_planned(void** memory, std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  if (planned.failures == 0 || planned.successes-- > 0) return cudaMallocFromPoolAsync(memory, bytes, pool, stream);
  --planned.failures;
  return cudaErrorMemoryAllocation;
}

}  // namespace

#define cudaMallocFromPoolAsync allocate_as_planned
#include <sinter/sinter.hpp>

#include "cuda/staging.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Cuda>;

Vector pair(float first, float second) { return from_vector<float>({first, second}, {2}, device); }

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

struct Network {
  explicit Network(int seed = 1) {
    manual_seed(seed);
    x = randn<float>({8, 24}, device);
    y = randn<float>({8, 4}, device);
    w1 = randn<float>({24, 16}, device);
    w2 = randn<float>({16, 4}, device);
  }

  void step() const {
    Tensor h = relu(matmul(x, w1));
    Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-4F * matmul(h.t(), d);
    w1 -= 1e-4F * matmul(x.t(), dh);
  }

  void check_matches(const Network& other) const {
    check_close(loss, values(other.loss));
    check_close(w1, values(other.w1));
    check_close(w2, values(other.w2));
  }

  Tensor<float, 2, Cuda> x, y, w1, w2;
  Vector loss = zeros<float>({1}, device);
};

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

TEST_CASE("a warm step neither allocates, copies nor waits, and a replay is one launch") {
  if (!can_stage()) return;
  const Trace plain("three plain steps");
  const Trace replayed("three replays");
  for (const Trace* trace : {&plain, &replayed}) {
    CHECK_EQ(trace->allocations(), 0);
    CHECK_EQ(trace->count("copy") + trace->count("fill"), 0);
    CHECK_EQ(trace->count("wait"), 0);
  }
  CHECK_EQ(plain.count("gemm"), 3 * 5);
  CHECK_EQ(replayed.count("graph"), 3);
  CHECK_EQ(replayed.count("gemm") + replayed.count("kernel"), replayed.graph_nodes());
}

TEST_CASE("dropout draws a new mask at each replay, and follows the seed") {
  const Vector x = ones<float>({4096}, device);
  Vector y;
  const auto step = capture(device, [&] { y = eval(dropout(x, 0.5)); });
  const auto replay = [&] { return step(), values(y); };
  manual_seed(1);
  const Values first = replay();
  CHECK(replay() != first);
  manual_seed(1);
  CHECK(replay() == first);
  manual_seed(2);
  CHECK(replay() != first);
  double total = 0;
  for (const double value : first) total += value == 0 || value == 2 ? value : not_a_number;
  CHECK(is_close(total / 4096, 1, 0.05));
}

TEST_CASE("replays draw what the plain loop would, whoever draws between them") {
  const Vector total = zeros<float>({10}, device);
  const auto body = [&] {
    total += rand<float>({10}, device);
    total += randn<float>({10}, device);
  };
  const auto run = [&](const auto& step) {
    manual_seed(3);
    total.assign(0);
    step(), step();
    total += rand<float>({10}, device);
    step(), step();
    return values(total);
  };
  CHECK(run(capture(device, body)) == run(body));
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

TEST_CASE("a replay counts as a write, but only of what it writes") {
  const Vector x = pair(1, 2);
  const Vector y = pair(0, 0);
  Vector made;
  const auto step = capture(device, [&] {
    y += x;
    made = eval(y + 1);
  });
  const auto of_x = x + 1;
  const auto of_y = y + 1;
  const auto of_made = made + 1;
  step();
  check_equal(of_x, {2, 3});
  check_throws<StaleError>([&] { eval(of_y); }, {});
  check_throws<StaleError>([&] { eval(of_made); }, {});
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

TEST_CASE("a bad index in a replay is thrown at the next wait") {
  const Vector x = pair(5, 6);
  const Tensor indices = from_vector<std::int64_t>({1, 2}, {2}, device);
  Vector picked;
  const auto step = capture(device, [&] { picked = eval(take<0>(x, indices)); });
  synchronize(device);
  step();
  check_throws<IndexError>([&] { picked.to_vector(); }, {"index 2", "size 2"});
  indices.assign(from_vector<std::int64_t>({1, 0}, {2}, device));
  step();
  check_equal(picked, {6, 5});
}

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
  check_throws<std::logic_error>(recording([] { throw std::logic_error("the user's"); }), {"the user's"});
  check_throws<ValueError>(recording([&] { x.to_vector(); }), {"capture: the body waits", "after the replay"});
  check_throws<ValueError>(recording([] { synchronize(device); }), {"capture: the body waits"});
  check_throws<ValueError>(recording([] { current_stream(device).synchronize(); }), {"capture: the body waits"});
  check_throws<ValueError>(recording([&] { x = x + 1; }), {"rebinds", "x += 1"});
  Vector other = pair(0, 0);
  check_throws<ValueError>(recording([&] { other.assign(x + 1), std::swap(x, other); }), {"rebinds"});
  other = {};
  check_throws<ValueError>(recording(increment), {"replays another graph"});
  check_throws<ValueError>(recording([] { (void)capture(device, [] {}); }), {"another capture"});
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

// Fault injection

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
    const std::string failure =
        detail::text({"GPUSIM_LT=on ", settings, " GPUSIM_FAIL=", function, ":", call, ":", code});
    INFO(failure);
    const std::string output = run_child("a step in which a call fails", failure);
    if (call > at_least && holds(output, "error: \n")) return;
    REQUIRE_MESSAGE(holds(output, message), output);
  }
}

TEST_CASE("each cuBLAS call of a step fails in turn") {
  if (!can_stage()) return;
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

TEST_CASE("each call that makes or replays a graph fails in turn") {
  if (!can_stage()) return;
  check_each_call_fails("cudaStreamBeginCapture", 1, 999, "cudaStreamBeginCapture failed", "CAPTURED=1");
  check_each_call_fails("cudaGraphInstantiate", 1, 2, "out of memory", "CAPTURED=1 NO_MEMORY=1");
  check_each_call_fails("cudaGraphLaunch", 1, 999, "cudaGraphLaunch failed", "CAPTURED=1");
}

}  // namespace
}  // namespace sinter::test
