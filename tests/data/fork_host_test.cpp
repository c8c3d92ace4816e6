// A loader with workers in the child of a fork, which has none of the threads.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <thread>

#include "sinter/data/data_loader.hpp"
#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

/// Forks, and ends a child that hangs.
pid_t fork_with_deadline() {
  constexpr unsigned seconds = 30;
  const pid_t child = ::fork();
  if (child == 0) ::alarm(seconds);
  return child;
}

int wait_status_of(pid_t child) {
  int status = -1;
  return child > 0 && ::waitpid(child, &status, 0) == child ? status : -1;
}

/// Whether `body` returns true in a child.
template <class Body>
bool holds_in_child(Body body) {
  const pid_t child = fork_with_deadline();
  if (child != 0) return wait_status_of(child) == 0;
  try {
    ::_exit(body() ? 0 : 1);
  } catch (...) {
    ::_exit(2);
  }
}

/// Batch i is the number i. While `is_held`, workers stay inside every batch but the first.
struct HeldBatches {
  std::atomic<bool> is_held{false};
  mutable std::atomic<int> begun{0};

  Index size() const { return 10; }
  Index get_batch(const Sizes& indices) const {
    ++begun;
    while (is_held && indices[0] > 0) std::this_thread::yield();
    return indices[0];
  }
};

template <class Loader>
Index sum_of_epoch(const Loader& loader) {
  Index total = 0;
  for (const Index batch : loader) total += batch;
  return total;
}

TEST_CASE("the child of a fork can leave a loop with workers, or begin another, but not go on") {
  for (const bool workers_are_busy : {false, true}) {
    HeldBatches dataset;
    dataset.is_held = workers_are_busy;
    const data::DataLoader loader(&dataset, {.workers = 2});
    std::optional loop(loader.begin());
    while (dataset.begun < (workers_are_busy ? 3 : 5)) std::this_thread::yield();

    CHECK(holds_in_child([&] {
      const Index batch = **loop;
      loop.reset();
      return batch == 0;
    }));
    CHECK(holds_in_child([&] {
      try {
        ++*loop;
      } catch (const ValueError& error) {
        loop.reset();
        return std::string_view(error.what()).find("fork") != std::string_view::npos;
      }
      return false;
    }));
    CHECK(holds_in_child([&] {
      dataset.is_held = false;
      loop = loader.begin();
      return sum_of_epoch(loader) == 45;
    }));

    dataset.is_held = false;
    Index rest = 0;
    for (; *loop != loader.end(); ++*loop) rest += **loop;
    CHECK_EQ(rest, 45);
  }
}

TEST_CASE("the child of a fork goes on with a loop that has no workers") {
  const HeldBatches dataset;
  auto loop = data::DataLoader(&dataset).begin();
  CHECK(holds_in_child([&] { return *++loop == 1; }));
}

TEST_CASE("a child that a worker forks ends with its batch") {
  struct Forking {
    Index size() const { return 4; }
    Index get_batch(const Sizes& /*indices*/) const {
      const pid_t child = fork_with_deadline();
      if (child != 0) return wait_status_of(child);
      // The end of its last thread calls exit, which must not run the test program's handlers.
      return std::atexit([] { ::_exit(0); });
    }
  };
  for (const Index status : data::DataLoader(Forking{}, {.workers = 1})) CHECK_EQ(status, 0);
}

}  // namespace
}  // namespace sinter::test
