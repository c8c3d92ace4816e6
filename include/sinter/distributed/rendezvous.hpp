#pragma once

// The barrier at which the threads of one `launch` wait for each other and exchange data.

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "sinter/distributed/communicator.hpp"

namespace sinter::detail::ranks {

class Rendezvous {
 public:
  explicit Rendezvous(int size) : offers_(static_cast<std::size_t>(size)) {}

  int size() const { return static_cast<int>(offers_.size()); }

  /// Waits for all ranks. The last to arrive calls `act` with every rank's `offer`, while the others still wait. A rank
  /// that waits for long calls `watch` now and then; if that throws, the rank has failed.
  template <class Act, class Watch>
  void arrive_and_wait(int rank, GroupCall call, void* offer, const Act& act, const Watch& watch) {
    std::unique_lock lock(mutex_);
    departure_.throw_if_any(call);
    offers_[rank] = offer;
    const std::uint64_t round = round_;
    try {
      if (++present_ == size()) {
        act(offers_);
        present_ = 0;
        ++round_;
        lock.unlock();
        changed_.notify_all();
        return;
      }
      const auto is_over = [&] { return round_ != round || departure_.rank >= 0; };
      while (!changed_.wait_for(lock, std::chrono::milliseconds(milliseconds_between_watches), is_over)) watch();
    } catch (...) {
      record({rank, true});
      throw;
    }
    if (round_ == round) departure_.throw_if_any(call);
  }

  /// Records that a rank has left. From now on every call of `arrive_and_wait` throws.
  void leave(Departure departure) {
    const std::lock_guard lock(mutex_);
    record(departure);
  }

  /// The rank whose failure came first, or -1.
  int first_to_fail() {
    const std::lock_guard lock(mutex_);
    return first_to_fail_;
  }

 private:
  void record(Departure departure) {
    if (departure_.rank < 0) departure_ = departure;
    if (departure.failed && first_to_fail_ < 0) first_to_fail_ = departure.rank;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<void*> offers_;
  int present_ = 0;
  std::uint64_t round_ = 0;
  Departure departure_;
  int first_to_fail_ = -1;
};

/// A communicator whose ranks are threads of one process.
class ThreadCommunicator : public Communicator {
 public:
  ThreadCommunicator(std::shared_ptr<Rendezvous> rendezvous, int rank)
      : Communicator(rank, rendezvous->size()), rendezvous_(std::move(rendezvous)) {}

  void all_gather_host(const void* mine, std::size_t bytes, void* all) final {
    struct Offer {
      const void* mine;
      void* all;
    } offer{mine, all};
    arrive_and_act(&offer, [&](const std::vector<void*>& offers) {
      for (const void* receiver : offers) {
        char* next = static_cast<char*>(static_cast<const Offer*>(receiver)->all);
        for (const void* sender : offers) {
          std::memcpy(std::exchange(next, next + bytes), static_cast<const Offer*>(sender)->mine, bytes);
        }
      }
    });
  }

  bool shares_memory() const final { return true; }

  /// Frees any rank whose device waits for this one's, which will do no more work.
  virtual void release_others() noexcept {}

 protected:
  template <class Act>
  void arrive_and_act(void* offer, const Act& act) {
    rendezvous_->arrive_and_wait(rank(), current_call(), offer, act, [this] { watch_device(); });
  }
  void stop_others() { rendezvous_->leave({rank(), true}); }

  /// Throws if this rank's device has failed, since the rank that is late may be waiting for it.
  virtual void watch_device() {}

 private:
  std::shared_ptr<Rendezvous> rendezvous_;
};

using ThreadCommunicators = std::vector<std::shared_ptr<ThreadCommunicator>>;

/// Connects threads on one kind of device. Each specialisation has:
///
///   ThreadCommunicators connect(devices, rendezvous)
///   auto make_current(Device)      while the result lives, the user's own kernels on this thread go to the device
template <class Device>
struct ThreadTransport : Runtime<Device> {};

}  // namespace sinter::detail::ranks
