#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"

namespace sinter {
namespace detail {

/// A Philox key and the first counter that nobody has reserved. Both devices draw from the same one.
struct Generator {
  static constexpr std::uint64_t default_seed = 0x53696e746572;

  std::atomic<std::uint64_t> seed{default_seed};
  std::atomic<std::uint64_t> next_counter{0};
  /// The epochs that data loaders have begun. Those that ranks share are counted apart, so that all ranks agree.
  std::atomic<std::uint64_t> own_epochs{0};
  std::atomic<std::uint64_t> shared_epochs{0};
  /// On a rank of a group: which one, and the seed that rank 0 had when the group began. `manual_seed` keeps both.
  std::atomic<int> rank{-1};
  std::atomic<std::uint64_t> group_seed{0};

  /// Leads to a part of the stream that no other rank reaches.
  std::uint64_t rank_offset() const { return rank > 0 ? static_cast<std::uint64_t>(rank.load()) << 44U : 0; }
  /// The same on all ranks.
  std::uint64_t common_seed() const { return rank >= 0 ? group_seed : seed; }
};

inline constinit ProcessWide<Generator> process_generator{"generator"};
inline constinit thread_local PerThread<Generator*> thread_generator{"generator of a thread"};

inline Generator& current_generator() {
  Generator* const own = *thread_generator;
  return own != nullptr ? *own : *process_generator;
}

inline std::uint64_t current_seed() { return current_generator().seed.load(std::memory_order_relaxed); }

/// Takes the next `count` counters of the stream.
inline RandomStream reserve_counters(std::uint64_t count) {
  return {current_seed(), current_generator().next_counter.fetch_add(count, std::memory_order_relaxed), {}};
}

/// Gives the calling thread a generator of its own while it lives, so that what it draws depends on no other thread.
class ThreadGenerator {
 public:
  explicit ThreadGenerator(std::uint64_t seed) : own_{seed}, previous_(std::exchange(*thread_generator, &own_)) {}
  ThreadGenerator(const ThreadGenerator&) = delete;
  ThreadGenerator& operator=(const ThreadGenerator&) = delete;
  ~ThreadGenerator() { *thread_generator = previous_; }

 private:
  Generator own_;
  Generator* previous_;
};

}  // namespace detail

/// Restarts the random numbers of every device. One seed gives the same bits on all of them.
inline void manual_seed(std::uint64_t seed) {
  detail::Generator& generator = detail::current_generator();
  generator.seed.store(seed, std::memory_order_relaxed);
  generator.next_counter.store(0, std::memory_order_relaxed);
  generator.own_epochs.store(0, std::memory_order_relaxed);
  generator.shared_epochs.store(0, std::memory_order_relaxed);
}

}  // namespace sinter
