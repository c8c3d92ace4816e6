// Streams, memory, copies and threads.

#include <cuda_profiler_api.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <sinter/sinter.hpp>
#include <thread>
#include <vector>

#include "cuda/staging.hpp"
#include "support/threaded_work.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Cuda>;
constexpr Index length = 1 << 12;

Vector filled(float value, Cuda gpu = device) { return full<float>({length}, value, gpu); }
Values all(double value) { return Values(length, value); }
cudaStream_t handle() { return current_stream(device); }

__global__ void add_to(float* values, float amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
void own_add(const Vector& x, float amount, cudaStream_t stream) {
  add_to<<<length / 256, 256, 0, stream>>>(x.data(), amount);
}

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

TEST_CASE("a warm loop allocates nothing, and waits only to read") {
  if (!can_stage()) return;
  const Trace trace("a loop that uploads");
  CHECK_EQ(trace.allocations(), 0);
  CHECK_EQ(trace.count("copy"), 10);
  CHECK_EQ(trace.count("wait"), 5);
}

TEST_CASE("a failure to pin memory is tried again") {
  if (can_stage()) run_child("a loop that uploads", "GPUSIM_FAIL=cudaHostAlloc:1:2");
}

TEST_CASE("without a pool" * only_in_child) {
  const Vector x = filled(1);
  CHECK(detail::cuda::gpu_of(device).pool == nullptr);
  const auto step = capture(device, [&] { x += eval(x * 2); });
  step();
  check_throws<OutOfMemory>([] { empty<float>({Index{1} << 40}, device); }, {"0 bytes cached"});
  check_equal(x, all(3));
}

TEST_CASE("a GPU without pools uses cudaMalloc") {
  if (can_stage()) run_child("without a pool", "GPUSIM_FAIL=cudaMemPoolCreate:1:801");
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

TEST_CASE("a bad index is thrown once, at the next wait of the thread or the stream that launched it") {
  const Vector x = filled(1);
  const Tensor bad = from_vector<std::int64_t>({0, length + 3}, {2}, device);
  synchronize(device);
  const Stream stream(device);
  Vector picked;
  const auto gather = [&] {
    const StreamScope scope(stream);
    picked = eval(take<0>(x, bad));
  };
  const auto check_thrown = [](auto wait) { check_throws<IndexError>(wait, {"index 4099", "size 4096"}); };
  std::thread(gather).join();
  SUBCASE("the stream") {
    check_equal(filled(2), all(2));
    check_thrown([&] { stream.synchronize(); });
  }
  SUBCASE("a stream that reads the result") {
    check_thrown([&] { picked.to_vector(); });
  }
  SUBCASE("the device") {
    check_thrown([] { synchronize(device); });
  }
  synchronize(device);
  check_equal(x, all(1));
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
  if (device_count() >= 2) {
    run_child("on two GPUs");
  } else if (can_stage()) {
    run_child("on two GPUs", "GPUSIM_DEVICES=90,90");
    run_child("on two GPUs", "GPUSIM_DEVICES=90,120");  // These are not peers.
  }
}

TEST_CASE("eight threads") {
  const SharedWeights<Cuda> weights(device, 16);
  SUBCASE("on their own streams") {
    check_on_eight_threads(weights, [](auto work) {
      const Stream stream(device);
      const StreamScope scope(stream);
      work();
    });
  }
  SUBCASE("on the default stream") {
    check_on_eight_threads(weights, [](auto work) { work(); });
  }
  SUBCASE("while they capture") {
    check_on_eight_threads(weights, [](auto work) {
      const Vector count = filled(0);
      const auto step = capture(device, [&] {
        std::this_thread::yield();
        count += 1;
      });
      work();
      step();
      synchronize(device);
      check_equal(count, all(1));
    });
  }
}

}  // namespace
}  // namespace sinter::test
