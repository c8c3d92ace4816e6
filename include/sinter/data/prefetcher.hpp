#pragma once

#include <cstddef>

#include "sinter/core/rebind_guard.hpp"
#include "sinter/data/batch_workers.hpp"

namespace sinter::detail {

/// Hands over batches in order. Worker threads, if there are any, make a few of them ahead of time.
class Prefetcher {
 public:
  Prefetcher(const BatchSource& batches, int workers) : rest_(batches) {
    refuse_capture();
    const Index count = batches.end - batches.first;
    const Index threads = workers < count ? workers : count;
    if (threads > 0) workers_ = new BatchWorkers(batches, static_cast<std::size_t>(threads));
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() {
    if (workers_ != nullptr && !workers_->are_in_other_process()) delete workers_;
  }

  /// The next batch, or null after the last. Throws what making that batch threw.
  StorageRef next() {
    refuse_capture();
    if (rest_.first >= rest_.end) return {};
    if (workers_ == nullptr) return rest_.fetch(rest_.source, rest_.first++);
    if (workers_->are_in_other_process()) {
      fail<ValueError>(
          {"DataLoader: this loop began before a fork, and its workers stayed in the parent. In the child, ",
           "leave the loop and begin another, or use {.workers = 0}"});
    }
    ++rest_.first;
    return workers_->take();
  }

 private:
  static void refuse_capture() {
    if (*current_capture == 0) return;
    fail<ValueError>({"capture: the body takes a batch from a DataLoader, so every replay would see that one. Loop ",
                      "outside, and assign each batch to the tensors that the body reads"});
  }

  /// The batches that have not been handed over.
  BatchSource rest_;
  /// Null where there are none. The child of a fork leaks them, since destroying them would wait for ever.
  BatchWorkers* workers_ = nullptr;
};

}  // namespace sinter::detail
