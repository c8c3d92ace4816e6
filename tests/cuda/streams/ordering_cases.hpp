#pragma once

// Streams, scopes and events, and the order of work across them.

#include <cuda_runtime.h>

#include <optional>
#include <thread>
#include <vector>

#include "cuda/streams/vectors.hpp"

namespace sinter::test {
namespace {

TEST_CASE("work goes to the default stream, and so orders with the user's kernels") {
  CHECK(handle() == nullptr);
  const Vector x = filled(1);
  own_add(x, 2, nullptr);
  check_equal(x * 2, all(6));
}

TEST_CASE("scopes nest, and belong to one thread") {
  const Stream first(device);
  const Stream second(device);
  CHECK(cudaStream_t(first) != cudaStream_t(second));
  CHECK(first.device() == device);
  std::optional<StreamScope> outer(std::in_place, first);
  {
    const StreamScope inner(second);
    CHECK(handle() == cudaStream_t(second));
    std::thread([] { CHECK(handle() == nullptr); }).join();
    const StreamScope by_handle{cudaStream_t(first)};
    CHECK(handle() == cudaStream_t(first));
    const StreamScope back(nullptr);
    CHECK(handle() == nullptr);
  }
  CHECK(handle() == cudaStream_t(first));
  {
    const StreamScope inner(second);
    outer.reset();
    CHECK(handle() == cudaStream_t(second));
  }
  CHECK(handle() == nullptr);
}

TEST_CASE("the user's stream may be destroyed as soon as its scope ends") {
  const Vector x = filled(0);
  for (int round = 1; round <= 3; ++round) {
    cudaStream_t own = nullptr;
    require_cuda(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
    Vector y;
    {
      const StreamScope scope(own);
      CHECK(handle() == own);
      hold_up(own);
      x += 1;
      own_add(x, 10, own);
      y = eval(x * 2);
    }
    require_cuda(cudaStreamDestroy(own));
    check_equal(y, all(22 * round));
  }
}

TEST_CASE("a stream that the user is capturing is refused") {
  cudaStream_t own = nullptr;
  cudaGraph_t graph = nullptr;
  require_cuda(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  require_cuda(cudaStreamBeginCapture(own, cudaStreamCaptureModeThreadLocal));
  check_throws<ValueError>([&] { const StreamScope scope(own); }, {"is capturing", "sinter::capture"});
  require_cuda(cudaStreamEndCapture(own, &graph));
  require_cuda(cudaGraphDestroy(graph));
  require_cuda(cudaStreamDestroy(own));
}

TEST_CASE("a stream waits for another, or for an event") {
  const Vector x = filled(1);
  synchronize(device);
  const Stream producer(device);
  const Stream consumer(device);
  hold_up(producer);
  own_add(x, 1, producer);
  SUBCASE("stream") { consumer.wait(producer); }
  SUBCASE("event") { consumer.wait(Event(producer)); }
  SUBCASE("the host, for the stream") { producer.synchronize(); }
  SUBCASE("the host, for an event") { Event(producer).synchronize(); }
  const StreamScope scope(consumer);
  check_equal(x * 2, all(4));
}

/// A read after a write, a write after a read, and a write after a write, each with the first one held up.
void check_hazards(const Stream& slow, const Stream& fast) {
  const Vector x = filled(1);
  const auto slowly = [&](auto work) {
    const StreamScope scope(slow);
    hold_up(slow);
    return work();
  };
  const StreamScope scope(fast);
  slowly([&] { x += 1; });
  check_equal(x * 2, all(4));
  const Vector y = slowly([&] { return eval(x * 2); });
  x += 10;
  check_equal(x, all(12));
  check_equal(y, all(4));
  slowly([&] { x.assign(5); });
  x.assign(6);
  fast.synchronize();
  synchronize(device);
  check_equal(x, all(6));
}

TEST_CASE("work on one tensor keeps its order across streams") {
  check_hazards(Stream(device), Stream(device));
  check_hazards(current_stream(device), Stream(device));
  check_hazards(Stream(device), current_stream(device));
  const std::vector<Stream> many(70);
  check_hazards(many[68], many[69]);
  check_hazards(many[69], many[0]);
}

TEST_CASE("a freed block is not reused while another stream still reads it") {
  const Stream a(device);
  const Stream b(device);
  const StreamScope on_a(a);
  Vector x = filled(1);
  const float* address = x.data();
  Vector y;
  {
    const StreamScope on_b(b);
    b.wait(a);
    hold_up(b);
    y = eval(x * 2);
  }
  x = Vector();
  const Vector z = filled(7);
  check_equal(z, all(7));
  check_equal(y, all(2));

  synchronize(device);
  std::vector<Vector> later;
  while (later.size() < 100 && z.data() != address && (later.empty() || later.back().data() != address)) {
    later.push_back(filled(0));
  }
  CHECK_MESSAGE(later.size() < 100, "the block never came back");
}

}  // namespace
}  // namespace sinter::test
