#pragma once

// Which samples go into which batch.

#include <cstdint>
#include <utility>
#include <vector>

#include "sinter/core/philox.hpp"
#include "sinter/core/random_state.hpp"

namespace sinter::detail {

/// A seed that may be absent. It is not a std::optional, since copying an empty one makes GCC warn in the user's code.
struct OptionalSeed {
  OptionalSeed() = default;
  OptionalSeed(std::uint64_t seed) : value(seed), is_given(true) {}  // NOLINT(google-explicit-constructor)

  std::uint64_t value = 0;
  bool is_given = false;
};

struct LoaderOptions {
  /// The number of samples in a batch, on each rank.
  Index batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  /// Threads that fetch batches ahead of the loop. With 0 the loop fetches them itself.
  int workers = 0;
  /// Each step takes `ranks * batch_size` samples, and this loader gives part `rank` of them. All ranks get the same
  /// number of batches, so a rank's last one may be empty.
  int rank = 0;
  int ranks = 1;
  /// If a seed is given, the order depends on it and on the epoch, instead of on `manual_seed`.
  OptionalSeed seed = {};
};

inline void check_loader_options(const LoaderOptions& options, bool has_sampler) {
  if (options.batch_size < 1) fail<ValueError>({"DataLoader: batch_size must be at least 1, not ", options.batch_size});
  if (options.workers < 0) fail<ValueError>({"DataLoader: workers cannot be negative: ", options.workers});
  if (options.rank < 0 || options.rank >= options.ranks) {
    fail<ValueError>({"DataLoader: rank must be from 0 to ranks - 1, but it is ", options.rank, " of ", options.ranks,
                      ". Pass {.rank = group.rank(), .ranks = group.size()}"});
  }
  if (has_sampler && options.shuffle) fail<ValueError>({"DataLoader: a sampler sets the order. Leave out shuffle"});
}

inline std::uint64_t random_bits(std::uint64_t seed, std::uint64_t counter) {
  const Words words = philox(seed, counter);
  return std::uint64_t{words.word[0]} << 32 | words.word[1];
}

/// Where a loader's next loop starts.
struct LoaderPosition {
  std::uint64_t epoch = 0;
  Index batch = 0;
  /// Until it is set, a loader without a seed takes its epochs from the generator, which an optimizer's file restores.
  bool is_set = false;
};

/// Returns the seed of the next epoch, from which all its random numbers follow. Ranks have their own generators, but
/// get the same seed here.
inline std::uint64_t next_epoch_seed(const LoaderOptions& options, LoaderPosition& position) {
  // Counting down from the top keeps clear of the counters that tensors draw.
  if (options.seed.is_given) return random_bits(options.seed.value, ~position.epoch++);
  Generator& generator = current_generator();
  const Generator& common = generator.rank >= 0 ? generator : *process_generator;
  const bool is_shared = options.ranks > 1;
  const std::uint64_t seed = is_shared ? common.common_seed() : generator.seed.load();
  if (position.is_set) return random_bits(seed, ~position.epoch++);
  return random_bits(seed, ~(is_shared ? generator.shared_epochs : generator.own_epochs)++);
}

inline LoaderPosition checked_position(Index epoch, Index batch, Index batches) {
  if (epoch < 0) fail<ValueError>({"DataLoader::set_epoch: epochs count from 0, so there is no epoch ", epoch});
  if (batch < 0 || batch > batches) {
    fail<ValueError>({"DataLoader::set_epoch: first_batch must be from 0 to the loader's size(), ", batches, ", not ",
                      batch, ". Pass the number of batches of that epoch that are done"});
  }
  return {static_cast<std::uint64_t>(epoch), batch, true};
}

/// Returns every index below `count` once. A shuffle draws from the current generator.
inline std::vector<Index> all_indices(Index count, bool shuffle) {
  std::vector<Index> order(static_cast<std::size_t>(count));
  const RandomStream stream = reserve_counters(shuffle ? order.size() : 0);
  for (std::size_t i = 0; i < order.size(); ++i) {
    order[i] = static_cast<Index>(i);
    if (shuffle) std::swap(order[i], order[random_bits(stream.seed, stream.counter + i) % (i + 1)]);
  }
  return order;
}

inline void check_sampled(const std::vector<Index>& order, Index samples) {
  for (const Index index : order) {
    if (index >= 0 && index < samples) continue;
    fail<IndexError>({"DataLoader: the sampler gave index ", index, ", but the data set has ", samples, " samples"});
  }
}

inline Index count_batches(Index samples, const LoaderOptions& options) {
  const Index whole = samples / options.ranks / options.batch_size;
  return whole + (!options.drop_last && whole * options.batch_size * options.ranks < samples ? 1 : 0);
}

/// One rank's view of one epoch.
struct EpochPlan {
  LoaderOptions options;
  std::uint64_t seed = 0;
  std::vector<Index> order;
  Index first_batch = 0;

  Index batches() const { return count_batches(static_cast<Index>(order.size()), options); }

  std::vector<Index> indices_of(Index batch) const {
    const Index start = batch * options.batch_size * options.ranks;
    const Index left = static_cast<Index>(order.size()) - start;
    const bool is_short = left / options.ranks < options.batch_size;
    const Index each = is_short ? left / options.ranks : options.batch_size;
    const Index with_one_more = is_short ? left % options.ranks : 0;
    const auto part = [&](Index rank) {
      return order.begin() + start + rank * each + (rank < with_one_more ? rank : with_one_more);
    };
    return {part(options.rank), part(options.rank + 1)};
  }

  /// Returns the seed for what the data set draws while it fetches a batch, so that the result does not depend on the
  /// thread.
  std::uint64_t seed_of(Index batch) const {
    return random_bits(seed, ~static_cast<std::uint64_t>(batch * options.ranks + options.rank));
  }
};

}  // namespace sinter::detail
