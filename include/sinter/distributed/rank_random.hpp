#pragma once

// The random numbers of ranks. Each rank draws from its own part of the sequence, and rank 0 draws what a single
// process would.

#include <atomic>
#include <cstdint>

#include "sinter/core/random_state.hpp"

namespace sinter::detail::ranks {

/// The state that the ranks' data loaders must share to shuffle each epoch alike.
struct CommonRandom {
  std::uint64_t seed;
  std::uint64_t epochs;

  static CommonRandom of(const Generator& generator) { return {generator.common_seed(), generator.shared_epochs}; }
};

inline void become_rank(Generator& generator, int rank, CommonRandom common) {
  generator.rank = rank;
  generator.group_seed = common.seed;
  generator.shared_epochs = common.epochs;
  generator.next_counter += generator.rank_offset();
}

/// Gives a rank's thread a generator that goes on from its parent's. It hands back how far it got, so that a second
/// launch draws other numbers.
class RankGenerator {
 public:
  /// The state of the parent's generator before any rank starts.
  struct Start {
    explicit Start(Generator& from)
        : parent(from),
          seed(from.seed),
          counter(from.next_counter),
          own_epochs(from.own_epochs),
          common(CommonRandom::of(from)) {}

    Generator& parent;
    std::uint64_t seed;
    std::uint64_t counter;
    std::uint64_t own_epochs;
    CommonRandom common;
  };

  RankGenerator(const Start& start, int rank) : start_(start), scope_(start.seed) {
    Generator& own = current_generator();
    own.next_counter = start.counter;
    own.own_epochs = start.own_epochs;
    become_rank(own, rank, start.common);
  }
  RankGenerator(const RankGenerator&) = delete;
  RankGenerator& operator=(const RankGenerator&) = delete;

  ~RankGenerator() {
    const Generator& own = current_generator();
    if (own.next_counter >= own.rank_offset()) raise(start_.parent.next_counter, own.next_counter - own.rank_offset());
    raise(start_.parent.own_epochs, own.own_epochs);
    raise(start_.parent.shared_epochs, own.shared_epochs);
  }

 private:
  static void raise(std::atomic<std::uint64_t>& count, std::uint64_t to) {
    std::uint64_t seen = count;
    while (seen < to && !count.compare_exchange_weak(seen, to)) {
    }
  }

  const Start& start_;
  ThreadGenerator scope_;
};

}  // namespace sinter::detail::ranks
