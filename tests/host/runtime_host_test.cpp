#include "sinter/host/runtime.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>

#include "sinter/host/isa.hpp"
#include "sinter/host/threads.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

using namespace detail;
using host::Isa;
using host::Scratch;

constexpr std::size_t mebibyte = std::size_t{1} << 20;
#ifdef _OPENMP
constexpr bool has_threads = true;
#else
constexpr bool has_threads = false;
#endif

StorageRef allocate(std::size_t bytes) { return Runtime<Host>::allocate({}, bytes); }
bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 64 == 0; }
bool holds_only(const void* data, std::size_t bytes, char value) {
  const char* first = static_cast<const char*>(data);
  return std::all_of(first, first + bytes, [&](char held) { return held == value; });
}

template <class Body>
void on_threads(int count, const Body& body) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int thread = 0; thread < count; ++thread) threads.emplace_back(body, thread);
  for (std::thread& thread : threads) thread.join();
}

bool runs_each_task_once(Index tasks) {
  std::vector<int> runs(tasks);
  host::parallel_for(tasks, [&](Index task) { ++runs[task]; });
  return std::count(runs.begin(), runs.end(), 1) == tasks;
}

TEST_CASE("blocks of every size are aligned and do not overlap") {
  const std::size_t before = memory_stats().in_use;
  for (int round = 0; round < 2; ++round) {
    std::vector<StorageRef> blocks;
    std::size_t total = 0;
    for (std::size_t bytes = 0; bytes < 5 * mebibyte; bytes += 1 + bytes / 5) {
      blocks.push_back(allocate(bytes));
      CHECK_EQ(blocks.back()->bytes, bytes);
      CHECK(is_aligned(blocks.back()->data));
      std::memset(blocks.back()->data, static_cast<char>(bytes), bytes);
      total += bytes;
    }
    for (const StorageRef& block : blocks)
      CHECK(holds_only(block->data, block->bytes, static_cast<char>(block->bytes)));
    CHECK_GE(memory_stats().in_use, before + total);
    CHECK_LE(memory_stats().in_use, before + total + total / 4 + 64 * blocks.size());
    CHECK_GE(memory_stats().peak_in_use, memory_stats().in_use);
  }
  CHECK_EQ(memory_stats().in_use, before);
}

TEST_CASE("large blocks never lie only a line or two apart within their pages") {
  std::vector<StorageRef> blocks;
  for (std::size_t bytes = 16384; bytes < 5 * mebibyte; bytes += bytes / 3) {
    blocks.push_back(allocate(bytes));
    const auto apart =
        reinterpret_cast<std::uintptr_t>(blocks.back()->data) - reinterpret_cast<std::uintptr_t>(blocks.front()->data);
    CHECK_EQ(apart % 512, 0);
  }
}

TEST_CASE("a freed block is used again, except under AddressSanitizer") {
  empty_cache();
  const void* first = allocate(mebibyte)->data;
  CHECK_EQ(memory_stats().cached, host::caches_memory() ? mebibyte : 0);
  CHECK_EQ(allocate(mebibyte - 100)->data == first, host::caches_memory());
}

TEST_CASE("the cache is bounded, and drops the stalest sizes first" * doctest::skip(!host::caches_memory())) {
  host::Pool pool;
  for (std::size_t bytes = mebibyte; bytes <= 24 * mebibyte; bytes += mebibyte) {
    pool.give_back(pool.take(bytes), bytes);
    CHECK_LE(pool.stats().cached, 64 * mebibyte);
  }
  CHECK_EQ(pool.stats().cached, (24 + 20 + 16) * mebibyte);
  pool.trim();
  CHECK_EQ(pool.stats().cached, 0);
}

TEST_CASE("empty_cache frees all that is cached, and nothing that is in use") {
  const StorageRef kept = allocate(mebibyte);
  const Scratch in_use(1000);
  std::memset(in_use.data(), 5, 1000);
  allocate(mebibyte);
  static_cast<void>(Scratch(1000));
  const std::size_t before = memory_stats().in_use;
  empty_cache();
  CHECK_EQ(memory_stats().cached, 0);
  CHECK_EQ(memory_stats().in_use, before);
  CHECK_EQ(host::scratch_stack->capacities[1], 0);
  CHECK(holds_only(in_use.data(), 1000, 5));
}

/// Runs `body` in a child that may map `room` more bytes, and returns what it returns, or -1.
int run_with_room_for(std::size_t room, int (*body)()) {
  const pid_t child = fork();
  if (child == 0) {
    empty_cache();
    std::size_t pages = 0;
    std::FILE* usage = std::fopen("/proc/self/statm", "r");
    if (usage == nullptr || std::fscanf(usage, "%zu", &pages) != 1) std::abort();
    const rlim_t bytes = pages * static_cast<std::size_t>(getpagesize()) + room;
    const rlimit limit{bytes, bytes};
    if (setrlimit(RLIMIT_AS, &limit) != 0) std::abort();
    _exit(body());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

bool can_malloc(std::size_t bytes) {
  void* volatile const memory = std::malloc(bytes);
  return memory != nullptr;
}

TEST_CASE("the pool gives way where memory is scarce" * doctest::skip(!host::caches_memory())) {
  const auto after_running_out = [] {
    try {
      std::vector<StorageRef> blocks;
      for (;;) blocks.push_back(allocate(8 * mebibyte));
    } catch (const OutOfMemory&) {
      if (memory_stats().cached != 0) return 1;
    }
    allocate(8 * mebibyte);
    if (memory_stats().cached != 8 * mebibyte) return 2;
    return can_malloc(900 * mebibyte) ? 0 : 3;
  };
  CHECK_EQ(run_with_room_for(1000 * mebibyte, after_running_out), 0);

  const auto without_running_out = [] {
    std::vector<StorageRef> blocks(20);
    for (StorageRef& block : blocks) block = allocate(40 * mebibyte);
    blocks.clear();
    return can_malloc(700 * mebibyte) ? 0 : 1;
  };
  CHECK_EQ(run_with_room_for(1000 * mebibyte, without_running_out), 0);
}

TEST_CASE("an impossible allocation names its size and leaves the pool usable") {
  const std::size_t before = memory_stats().in_use;
  check_throws<OutOfMemory>([] { allocate(std::size_t{1} << 60); }, {"1152921504606846976 bytes", "in use"});
  check_throws<OutOfMemory>([] { const Scratch scratch(~std::size_t{0}); }, {"18446744073709551615 bytes"});
  CHECK_EQ(memory_stats().in_use, before);
  CHECK(allocate(100));
}

TEST_CASE("adopted memory keeps its owner alive") {
  const auto number = std::make_shared<int>(7);
  StorageRef storage =
      Runtime<Host>::adopt({}, number.get(), sizeof(int), StorageRef(new OwnerStorage<std::shared_ptr<int>>(number)));
  CHECK(storage->borrowed);
  CHECK_EQ(storage->data, number.get());
  CHECK_EQ(number.use_count(), 2);
  storage = {};
  CHECK_EQ(number.use_count(), 1);
}

TEST_CASE("threads allocate at once, and free what others allocated") {
  const std::size_t before = memory_stats().in_use;
  std::vector<StorageRef> handed_over(8);
  for (StorageRef& block : handed_over) block = allocate(300);
  std::atomic<int> faults{0};
  on_threads(8, [&](int thread) {
    StorageRef held = std::move(handed_over[thread]);
    for (std::size_t step = 0; step < 2000; ++step) {
      std::memset(held->data, thread, held->bytes);
      StorageRef next = allocate(step % 700);
      if (!holds_only(held->data, held->bytes, static_cast<char>(thread))) ++faults;
      held = std::move(next);
    }
  });
  CHECK_EQ(faults.load(), 0);
  CHECK_EQ(memory_stats().in_use, before);
}

bool nested_scratch_is_intact(int levels, std::size_t bytes) {
  const Scratch scratch(bytes);
  std::memset(scratch.data(), levels, bytes);
  const bool inner = levels == 1 || nested_scratch_is_intact(levels - 1, bytes / 2);
  return inner && is_aligned(scratch.data()) && holds_only(scratch.data(), bytes, static_cast<char>(levels));
}

TEST_CASE("scratch nests to any depth and grows") {
  const std::size_t before = memory_stats().in_use;
  for (const std::size_t bytes : {std::size_t{0}, std::size_t{5000}, 9 * mebibyte}) {
    CHECK(nested_scratch_is_intact(12, bytes));
  }
  CHECK_EQ(memory_stats().in_use, before);
}

TEST_CASE("memory works while a thread ends") {
  struct Latecomer {
    bool* worked;
    ~Latecomer() { *worked = nested_scratch_is_intact(2, 1000) && allocate(10); }
  };
  bool worked = false;
  on_threads(1, [&](int) {
    thread_local const Latecomer latecomer{&worked};  // made before the thread's scratch, so destroyed after it
    const Scratch scratch(1000);
  });
  CHECK(worked);
}

TEST_CASE("parallel_for runs each task once") {
  for (const int threads : {1, 2, 3, 20}) {
    set_num_threads(threads);
    CHECK_EQ(host::thread_count(), has_threads ? threads : 1);
    for (const Index tasks : {0, 1, 2, 7, 1000}) CHECK(runs_each_task_once(tasks));
  }
  check_throws<ValueError>([] { set_num_threads(0); }, {"set_num_threads", "at least 1", "not 0"});
}

TEST_CASE("tasks run at the same time, and what they nest does not" * doctest::skip(!has_threads)) {
  set_num_threads(2);
  std::atomic<int> arrived{0};
  std::atomic<int> serial{0};
  host::parallel_for(2, [&](Index) {
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
    if (host::thread_count() == 1 && runs_each_task_once(5)) ++serial;
  });
  CHECK_EQ(serial.load(), 2);
}

TEST_CASE("a task's exception reaches the caller") {
  set_num_threads(2);
  for (const Index failing : {0, 9}) {
    const auto body = [&](Index task) { const Scratch scratch(task == failing ? std::size_t{1} << 60 : 8); };
    check_throws<OutOfMemory>([&] { host::parallel_for(10, body); }, {"out of memory"});
  }
  CHECK(runs_each_task_once(10));
}

TEST_CASE("several threads call parallel_for at once") {
  set_num_threads(2);
  std::atomic<int> good{0};
  on_threads(4, [&](int) {
    for (int round = 0; round < 10; ++round) good += runs_each_task_once(50) ? 1 : 0;
  });
  CHECK_EQ(good.load(), 40);
}

TEST_CASE("the child of a fork can allocate and run tasks") {
  set_num_threads(2);
  REQUIRE(runs_each_task_once(100));
  std::atomic<bool> stop{false};
  std::thread contender([&] {
    while (!stop) memory_stats();  // holds the pool's lock most of the time
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(runs_each_task_once(100) && allocate(1000) && host::thread_count() == 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK_EQ(status, 0);
  }
  stop = true;
  contender.join();
  CHECK_EQ(host::thread_count(), has_threads ? 2 : 1);
}

struct Scale {
  SINTER_HOST_FN static void run(float* data, float factor) {
    SINTER_SIMD_LOOP
    for (int i = 0; i < 64; ++i) data[i] *= factor;
  }
};

TEST_CASE("each instruction set of this CPU can be chosen, and none above") {
  for (const char* name : {"baseline", "avx2", "avx512"}) {
    const Isa ceiling = host::parse_isa(name);
    host::force_isa(ceiling);
    CHECK_EQ(host::isa(), std::min(ceiling, host::supported_isa()));
    std::vector<float> data(64, 3);
    host::best_clone<Scale, float*, float>()(data.data(), 2);
    CHECK_EQ(std::count(data.begin(), data.end(), 6.0f), 64);
  }
  check_throws<ValueError>([] { host::parse_isa("sse"); }, {"SINTER_ISA", "\"sse\"", "baseline, avx2, avx512"});
}

TEST_CASE("threads reserve disjoint counters of one stream") {
  manual_seed(11);
  std::vector<std::uint64_t> starts(400);
  on_threads(4, [&](int thread) {
    for (int i = 0; i < 100; ++i) starts[thread * 100 + i] = reserve_counters(3).counter;
  });
  std::sort(starts.begin(), starts.end());
  for (std::size_t i = 0; i < starts.size(); ++i) CHECK_EQ(starts[i], 3 * i);
  CHECK_EQ(reserve_counters(1).seed, 11);
}

TEST_CASE("a thread's own generator leaves the shared one alone") {
  manual_seed(5);
  reserve_counters(10);
  {
    const ThreadGenerator scope(6);
    CHECK_EQ(current_seed(), 6);
    CHECK_EQ(reserve_counters(4).counter, 0);
    manual_seed(7);
    CHECK_EQ(current_seed(), 7);
    CHECK_EQ(reserve_counters(4).counter, 0);
    on_threads(1, [](int) { CHECK_EQ(current_seed(), 5); });
  }
  CHECK_EQ(current_seed(), 5);
  CHECK_EQ(reserve_counters(1).counter, 10);
}

}  // namespace
}  // namespace sinter::test
