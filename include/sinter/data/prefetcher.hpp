#pragma once

#include <climits>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "sinter/core/rebind_guard.hpp"
#include "sinter/data/inherited_streams.hpp"
#include "sinter/host/threads.hpp"

namespace sinter::detail {

/// Hands over batches 0, 1, 2, ... of any type. Worker threads, if there are any, make a few of them ahead of time.
class Prefetcher {
 public:
  using Fetch = StorageRef (*)(const void* source, Index batch);

  Prefetcher(Fetch fetch, const void* source, Index batches, int workers)
      : fetch_(fetch), source_(source), batches_(batches) {
    refuse_capture();
    const auto threads = static_cast<std::size_t>(workers < batches ? workers : batches);
    ready_.resize(batches_ahead_per_worker * threads);
    try {
      while (workers_.size() < threads) workers_.emplace_back([this] { work(); });
    } catch (const std::exception& error) {
      stop();
      fail<ValueError>({"DataLoader: cannot start ", workers, " workers: ", error.what(), ". Ask for fewer"});
    }
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  /// The destructor waits only for the batches that workers have already begun.
  ~Prefetcher() { stop(); }

  /// The next batch, or null after the last. Throws what making that batch threw.
  StorageRef next() {
    refuse_capture();
    if (taken_ == batches_) return {};
    if (workers_.empty()) return fetch_(source_, taken_++);
    std::unique_lock lock(mutex_);
    Result& slot = slot_of(taken_);
    batch_made_.wait(lock, [&] { return slot.batch || slot.failure; });
    Result result = std::exchange(slot, {});
    ++taken_;
    lock.unlock();
    slot_freed_.notify_one();
    if (result.failure) std::rethrow_exception(result.failure);
    return std::move(result.batch);
  }

 private:
  /// A worker can begin its next batch while its last one waits for the loop. More would only hold memory.
  static constexpr std::size_t batches_ahead_per_worker = 2;

  struct Result {
    StorageRef batch;
    std::exception_ptr failure;
  };

  static void refuse_capture() {
    if (*current_capture == 0) return;
    fail<ValueError>({"capture: the body takes a batch from a DataLoader, so every replay would see that one. Loop ",
                      "outside, and assign each batch to the tensors that the body reads"});
  }

  Result& slot_of(Index batch) { return ready_[static_cast<std::size_t>(batch) % ready_.size()]; }

  void work() {
    // A worker's operations use one thread, since a thread team for each worker would crowd out the training loop's.
    *host::sharing_ranks = INT_MAX;
    std::unique_lock lock(mutex_);
    while (true) {
      slot_freed_.wait(lock, [&] { return stopping_ || claimed_ < taken_ + static_cast<Index>(ready_.size()); });
      if (stopping_ || claimed_ == batches_) return;
      const Index batch = claimed_++;
      lock.unlock();
      Result result = make(batch);
      lock.lock();
      slot_of(batch) = std::move(result);
      if (batch == taken_) batch_made_.notify_one();
    }
  }

  Result make(Index batch) const noexcept {
    try {
      const StorageRef scopes = streams_.enter();
      return {fetch_(source_, batch), nullptr};
    } catch (...) {
      return {{}, std::current_exception()};
    }
  }

  void stop() noexcept {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    slot_freed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  const Fetch fetch_;
  const void* const source_;
  const Index batches_;
  const InheritedStreams streams_;
  std::vector<std::thread> workers_;

  std::mutex mutex_;
  std::condition_variable batch_made_;
  std::condition_variable slot_freed_;
  std::vector<Result> ready_;
  Index claimed_ = 0;
  Index taken_ = 0;
  bool stopping_ = false;
};

}  // namespace sinter::detail
