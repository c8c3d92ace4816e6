#pragma once

#include <unistd.h>

#include <climits>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "sinter/data/inherited_streams.hpp"
#include "sinter/host/threads.hpp"

namespace sinter::detail {

/// The batches from `first` up to `end`, of any type, and how to make one.
struct BatchSource {
  StorageRef (*fetch)(const void* source, Index batch);
  const void* source;
  Index first;
  Index end;
};

/// Threads that make a few batches ahead of the loop that takes them.
class BatchWorkers {
 public:
  BatchWorkers(const BatchSource& batches, std::size_t threads)
      : batches_(batches), ready_(batches_ahead_per_worker * threads), claimed_(batches.first), taken_(batches.first) {
    try {
      while (workers_.size() < threads) workers_.emplace_back([this] { work(); });
    } catch (const std::exception& error) {
      stop();
      fail<ValueError>({"DataLoader: cannot start ", threads, " workers: ", error.what(), ". Ask for fewer"});
    }
  }
  BatchWorkers(const BatchWorkers&) = delete;
  BatchWorkers& operator=(const BatchWorkers&) = delete;
  /// The destructor waits only for the batches that workers have already begun.
  ~BatchWorkers() { stop(); }

  /// The child of a fork has none of the threads, and their locks may be held for ever. It may call nothing but this,
  /// not even the destructor.
  bool are_in_other_process() const { return ::getpid() != process_; }

  /// Waits for the next batch, of which there must be one. Throws what making it threw.
  StorageRef take() {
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

  Result& slot_of(Index batch) { return ready_[static_cast<std::size_t>(batch) % ready_.size()]; }

  void work() {
    // A worker's operations use one thread, since a thread team for each worker would crowd out the training loop's.
    *host::sharing_ranks = INT_MAX;
    std::unique_lock lock(mutex_);
    while (true) {
      slot_freed_.wait(lock, [&] { return stopping_ || claimed_ < taken_ + static_cast<Index>(ready_.size()); });
      if (stopping_ || claimed_ == batches_.end) return;
      const Index batch = claimed_++;
      lock.unlock();
      Result result = make(batch);
      if (are_in_other_process()) return;  // The data set forked, and no loop will take this batch.
      lock.lock();
      slot_of(batch) = std::move(result);
      if (batch == taken_) batch_made_.notify_one();
    }
  }

  Result make(Index batch) const noexcept {
    try {
      const StorageRef scopes = streams_.enter();
      return {batches_.fetch(batches_.source, batch), nullptr};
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

  const BatchSource batches_;
  const pid_t process_ = ::getpid();
  const InheritedStreams streams_;
  std::vector<std::thread> workers_;

  std::mutex mutex_;
  std::condition_variable batch_made_;
  std::condition_variable slot_freed_;
  std::vector<Result> ready_;
  Index claimed_;
  Index taken_;
  bool stopping_ = false;
};

}  // namespace sinter::detail
