#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "sinter/data/dataset.hpp"
#include "sinter/data/epoch_plan.hpp"
#include "sinter/data/prefetcher.hpp"

namespace sinter {
namespace detail {

struct NoSampler {};
struct EndOfEpoch {};

/// One pass over a data set. It shares the data set, so it may outlive its loader. Its last copy stops the workers.
template <class Held>
class BatchIterator {
 public:
  using value_type = decltype(fetch_batch(dataset_in(std::declval<const Held&>()), {}));
  using difference_type = std::ptrdiff_t;

  BatchIterator(std::shared_ptr<const Held> held, EpochPlan plan)
      : epoch_(std::make_shared<Epoch>(std::move(held), std::move(plan))) {
    ++*this;
  }

  value_type& operator*() const {
    if (!epoch_->batch) fail<IndexError>({"DataLoader: this epoch has no more batches. Call begin() for the next"});
    return static_cast<OwnerStorage<value_type>&>(*epoch_->batch.get()).owner;
  }
  value_type* operator->() const { return &**this; }

  BatchIterator& operator++() {
    // The old batch is released first, so that the next one can reuse its memory.
    epoch_->batch = {};
    epoch_->batch = epoch_->prefetcher.next();
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(EndOfEpoch /*end*/) const { return !epoch_->batch; }

 private:
  struct Epoch {
    Epoch(std::shared_ptr<const Held> its_dataset, EpochPlan its_plan)
        : held(std::move(its_dataset)),
          plan(std::move(its_plan)),
          prefetcher({&fetch, this, plan.first_batch, plan.batches()}, plan.options.workers) {}

    std::shared_ptr<const Held> held;
    EpochPlan plan;
    StorageRef batch;
    Prefetcher prefetcher;
  };

  static StorageRef fetch(const void* source, Index batch) {
    const Epoch& epoch = *static_cast<const Epoch*>(source);
    const ThreadGenerator generator(epoch.plan.seed_of(batch));
    return StorageRef(new OwnerStorage<value_type>(fetch_batch(dataset_in(*epoch.held), epoch.plan.indices_of(batch))));
  }

  std::shared_ptr<Epoch> epoch_;
};

}  // namespace detail

namespace data {

/// The batches of a data set, for a range-for. Each loop over it is a new epoch. The order, and whatever the data set
/// draws with `rand` or `dropout`, depend on the seed alone. It keeps a copy of the data set; to avoid that, pass a
/// pointer of any kind.
template <class Dataset, class Sampler = detail::NoSampler>
class DataLoader {
  static constexpr bool has_sampler = !std::same_as<Sampler, detail::NoSampler>;
  static_assert(detail::Dataset<std::remove_cvref_t<decltype(detail::dataset_in(std::declval<const Dataset&>()))>>,
                "sinter: a data set needs size() const, and get(Index) const or get_batch(const std::vector<Index>&) "
                "const; for tensors, use data::TensorDataset(xs...)");
  static_assert(!has_sampler || detail::Sampler<Sampler>,
                "sinter: a sampler needs size() const, and indices() const that gives a std::vector<Index>");

 public:
  explicit DataLoader(Dataset dataset, detail::LoaderOptions options = {})
      : DataLoader(std::move(dataset), detail::NoSampler{}, options) {}

  DataLoader(Dataset dataset, Sampler sampler, detail::LoaderOptions options = {})
      : held_(std::make_shared<const Dataset>(std::move(dataset))), sampler_(std::move(sampler)), options_(options) {
    detail::check_loader_options(options, has_sampler);
    if constexpr (requires { sampler_.check_fits(Index{}); }) sampler_.check_fits(samples());
  }

  /// The number of batches in an epoch.
  Index size() const {
    if constexpr (has_sampler) {
      return detail::count_batches(static_cast<Index>(sampler_.size()), options_);
    } else {
      return detail::count_batches(samples(), options_);
    }
  }

  /// Makes the next loop that epoch, less its batches before `first_batch`. Later loops count on from it.
  void set_epoch(Index epoch, Index first_batch = 0) const {
    next_ = detail::checked_position(epoch, first_batch, size());
  }

  detail::BatchIterator<Dataset> begin() const {
    const std::uint64_t seed = detail::next_epoch_seed(options_, next_);
    // Threads may share a loader that counts no epochs of its own, so nothing is written to one.
    const Index first_batch = next_.is_set ? std::exchange(next_.batch, 0) : 0;
    return {held_, {options_, seed, order(seed), first_batch}};
  }
  detail::EndOfEpoch end() const { return {}; }

 private:
  Index samples() const { return static_cast<Index>(detail::dataset_in(*held_).size()); }

  std::vector<Index> order(std::uint64_t seed) const {
    const detail::ThreadGenerator generator(seed);
    if constexpr (has_sampler) {
      std::vector<Index> sampled = sampler_.indices();
      detail::check_sampled(sampled, samples());
      return sampled;
    } else {
      return detail::all_indices(samples(), options_.shuffle);
    }
  }

  std::shared_ptr<const Dataset> held_;
  Sampler sampler_;
  detail::LoaderOptions options_;
  mutable detail::LoaderPosition next_;
};

template <class Dataset>
DataLoader(Dataset, detail::LoaderOptions) -> DataLoader<Dataset>;

}  // namespace data
}  // namespace sinter
