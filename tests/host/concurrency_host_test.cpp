// Threads of the user's own, on Host. ThreadSanitizer runs this too.

#include <algorithm>
#include <sinter/sinter.hpp>
#include <thread>
#include <vector>

#include "support/threaded_work.hpp"

namespace sinter::test {
namespace {

template <class Work>
void on_eight_threads(Work work) {
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) threads.emplace_back(work, thread);
  for (std::thread& thread : threads) thread.join();
}

TEST_CASE("eight threads share weights and give right results") {
  const std::size_t in_use = memory_stats().in_use;
  for (const int threads_each : {1, 2}) {
    set_num_threads(threads_each);
    check_on_eight_threads(SharedWeights<Host>({}, threads_each == 1 ? 24 : 160), [](auto work) { work(); });
  }
  CHECK_EQ(memory_stats().in_use, in_use);
}

TEST_CASE("threads run one expression, and the last of them frees its operands") {
  const std::size_t in_use = memory_stats().in_use;
  std::vector<std::thread> threads;
  {
    const auto shared = sum(arange<float>(100) * 2);
    for (int thread = 0; thread < 8; ++thread) threads.emplace_back([shared] { CHECK_EQ(shared.item(), 9900); });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK_EQ(memory_stats().in_use, in_use);
}

TEST_CASE("threads that draw at once take the same numbers as one thread, each once") {
  std::vector<Values> in_turn(8);
  std::vector<Values> at_once(8);
  manual_seed(5);
  for (Values& drawn : in_turn) drawn = values(rand<float>({64}));
  manual_seed(5);
  on_eight_threads([&](int thread) { at_once[thread] = values(rand<float>({64})); });
  CHECK(std::is_permutation(at_once.begin(), at_once.end(), in_turn.begin()));
  CHECK(in_turn[0] != in_turn[1]);
}

}  // namespace
}  // namespace sinter::test
