#include <atomic>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "distributed/cases.hpp"

#ifdef __CUDACC__
#include <cuda_profiler_api.h>

#include <barrier>

#include "cuda/staging.hpp"
#include "distributed/nccl_calls.hpp"
#endif

using namespace sinter;
using namespace sinter::test;
using distributed::launch;

namespace {

/// Empty where this machine has too few GPUs.
std::vector<Device> devices(int count) {
  std::vector<Device> list(static_cast<std::size_t>(count));
#ifdef __CUDACC__
  list = diagnose().usable;
  if (std::ssize(list) < count) MESSAGE("SKIPPED: this needs ", count, " GPUs");
  list.resize(std::ssize(list) < count ? 0 : count);
#endif
  return list;
}

void add_up(const Group& group) { group.all_reduce(counting(1, 4, group.device())).to_vector(); }

/// The last rank calls `fail` after some collectives, of which the others would go on for ever.
template <class Kind, class Fail>
void check_failure(int after, Fail fail, std::initializer_list<std::string_view> phrases) {
  const std::vector<Device> three = devices(3);
  if (three.empty()) return;
  std::atomic<int> completed{0};
  const auto body = [&](const Group& group) {
    for (int call = 0;; ++call, ++completed) {
      if (group.rank() == 2 && call == after) return fail();
      check_sum_of<float>(group, 3);
    }
  };
  check_throws<Kind>([&] { launch(three, body); }, phrases);
  CHECK_EQ(completed, 3 * after);
}

}  // namespace

TEST_CASE("one, two and three ranks") {
  for (int size = 1; size <= 3; ++size) {
    const std::vector<Device> list = devices(size);
    if (list.empty()) return;
    std::atomic<int> ranks{0};
    launch(list, [&](auto& group) {
      ranks |= 1 << group.rank();
      CHECK_EQ(group.size(), size);
      CHECK(group.device() == list[group.rank()]);
      check_everything(group);
    });
    CHECK_EQ(ranks, (1 << size) - 1);
  }
}

TEST_CASE("rank 0 draws what its caller would have, and the caller goes on from there") {
  const auto draw = [](Device place) { return values(dropout(randn<float>({4, 16}, place), 0.5)); };
  manual_seed(7);
  const Values first = draw(device), second = draw(device);
  manual_seed(7);
  const std::vector<Device> two = devices(2);
  if (two.empty()) return;
  launch(two, [&](const Group& group) { CHECK_EQ(draw(group.device()) == first, group.rank() == 0); });
  CHECK(draw(device) == second);
}

TEST_CASE("a failure on one rank stops the others and reaches the caller") {
  for (const int after : {0, 2}) {
    check_failure<OutOfMemory>(after, [] { throw OutOfMemory("too big"); }, {"rank 2 on ", ": too big"});
    check_failure<ValueError>(after, [] {}, {"all_reduce: rank 2 has left the group without making this call"});
  }
  check_failure<ShapeError>(1, [] { zeros<float>({-1}); }, {"rank 2 on ", "negative"});
  check_failure<Error>(1, [] { throw std::logic_error("mine"); }, {"rank 2 on ", ": mine"});
  check_failure<Error>(1, [] { throw 42; }, {"rank 2 on ", "not a std::exception"});
}

TEST_CASE("the original exception is nested in the one that names the rank") {
  const auto unwrapped = [] {
    try {
      launch({device}, [](const Group& /*group*/) { throw std::logic_error("mine"); });
    } catch (const Error& error) {
      std::rethrow_if_nested(error);
    }
  };
  check_throws<std::logic_error>(unwrapped, {"mine"});
}

TEST_CASE("launch refuses no devices, and a group that outlives it refuses collectives") {
  check_throws<ValueError>([] { launch(std::vector<Device>(), add_up); }, {"empty"});
  const std::vector<Device> two = devices(2);
  if (two.empty()) return;
  std::vector<Group> kept;
  launch(two, [&](const Group& group) {
    if (group.rank() == 0) kept.push_back(group);
  });
  check_throws<ValueError>([&] { add_up(kept[0]); }, {"has left the group"});
}

TEST_CASE("a model made outside the body is refused") {
  const std::vector<Device> two = devices(2);
  if (two.empty()) return;
  const DigitsModel model = digits_model(two[0]);
  check_throws<ValueError>([&] { launch(two, [&](const Group& group) { group.broadcast(model); }); },
                           {on_cuda ? "0.weight is on Cuda{0}, but this rank works on Cuda{1}" : "inside the body"});
}

#ifdef __CUDACC__

TEST_CASE("a GPU that is listed twice or is not there is refused") {
  check_throws<ValueError>([] { launch({device, device}, add_up); }, {"Cuda{0} is listed twice, for ranks 0 and 1"});
  check_throws<DeviceError>([] { launch({device, Cuda{99}}, add_up); }, {"Cuda{99} cannot be used"});
}

TEST_CASE("a step makes one call of NCCL, and a single GPU never starts it") {
  for (const int size : {1, 2}) {
    const std::vector<Device> list = devices(size);
    if (list.empty()) return;
    nccl_calls.starts = 0;
    std::vector<int> marks;
    launch(list, [&](const Group& group) {
      take_warm_steps(group, 5, [&] {
        if (group.rank() == 0) marks.push_back(nccl_calls.collectives);
      });
    });
    CHECK_EQ(nccl_calls.starts, size - 1);
    CHECK_EQ(marks[1] - marks[0], size == 1 ? 0 : 5 * size);
  }
}

TEST_CASE("warm steps on two GPUs" * only_in_child) {
  bool started = false;
  std::barrier both(2, [&]() noexcept { std::exchange(started, true) ? cudaProfilerStop() : cudaProfilerStart(); });
  launch(devices(2), [&](const Group& group) { take_warm_steps(group, 5, [&] { both.arrive_and_wait(); }); });
}

TEST_CASE("a warm step neither waits for the GPU nor allocates" * only_on_simulator) {
  if (devices(2).empty()) return;
  const Trace trace("warm steps on two GPUs");
  CHECK_GT(trace.count("kernel"), 0);
  CHECK_EQ(trace.count("wait"), 0);
  CHECK_EQ(trace.allocations(), 0);
}

TEST_CASE("shard fetches rows from another GPU, and collectives follow the current stream") {
  const std::vector<Device> two = devices(2);
  if (two.empty()) return;
  const Matrix all = counting(4, 2, two[0]);
  launch(two, [&](const Group& group) {
    int current = -1;
    cudaGetDevice(&current);
    CHECK_EQ(current, group.device().ordinal);
    const Matrix mine = clone(group.shard(all));
    {
      const Stream stream(group.device());
      const StreamScope scope(stream);
      group.all_reduce(mine);
    }
    check_equal(mine, {4, 6, 8, 10});
    check_throws<ValueError>([&] { static_cast<void>(capture(group.device(), [&] { group.all_reduce(mine); })); },
                             {"capture: the body calls all_reduce"});
  });
}

TEST_CASE("a failed call of NCCL stops all ranks") {
  const std::vector<Device> two = devices(2);
  if (two.empty()) return;
  nccl_calls.fails_next = true;
  check_throws<DeviceError>([&] { launch(two, add_up); }, {"rank ", "all_reduce: ncclAllReduce failed", "NCCL_DEBUG"});
  launch(two, [](const Group& group) { check_sum_of<float>(group, 3); });
}

__global__ void write_to(int* address) { *address = 1; }

TEST_CASE("a kernel faults while its rank waits" * only_in_child) {
  nccl_calls.aborts = 0;
  const auto body = [](const Group& group) {
    const Matrix x = counting(1, 4, group.device());
    if (group.rank() == 1) write_to<<<1, 1>>>(nullptr);
    while (true) group.all_reduce(x).to_vector();
  };
  check_throws<DeviceError>([&] { launch(devices(2), body); }, {"an earlier kernel failed"});
  CHECK_EQ(nccl_calls.aborts, 2);
}

TEST_CASE("a faulted GPU aborts the communicators") {
  if (!devices(2).empty()) run_child("a kernel faults while its rank waits");
}

#endif
