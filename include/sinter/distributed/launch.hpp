#pragma once

// `launch`, which runs one thread for each rank.

#include <exception>
#include <initializer_list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "sinter/distributed/group.hpp"
#include "sinter/distributed/rank_random.hpp"
#include "sinter/distributed/rendezvous.hpp"
#include "sinter/host/threads.hpp"

namespace sinter {
namespace detail::ranks {

/// If `error` is one of `Kinds`, throws that kind with `message`, and with the current exception nested in it. Call it
/// inside a catch block.
template <class... Kinds>
void throw_as_same_kind(const std::exception& error, const std::string& message) {
  ((dynamic_cast<const Kinds*>(&error) != nullptr ? std::throw_with_nested(Kinds(message)) : void()), ...);
}

[[noreturn, gnu::cold]] inline void rethrow_from_rank(const std::exception_ptr& failure, const std::string& rank) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    const std::string message = text({rank, ": ", error.what()});
    throw_as_same_kind<ShapeError, IndexError, ValueError, StaleError, DeviceError, OutOfMemory, FormatError>(error,
                                                                                                              message);
    std::throw_with_nested(Error(message));
  } catch (...) {
    std::throw_with_nested(Error(text({rank, ": the body threw something that is not a std::exception"})));
  }
}

/// The threads of one `launch`.
template <class Device>
class Launcher {
 public:
  using Call = void (*)(void* body, distributed::Group<Device>& group);

  Launcher(const std::vector<Device>& devices, Call call, void* body)
      : devices_(devices), call_(call), body_(body), failures_(devices.size()) {
    if (devices.empty()) fail<ValueError>({"launch: the list of devices is empty. If it lists GPUs, see diagnose()"});
    if (*current_capture != 0) fail<ValueError>({"capture: the body calls launch. Capture inside each rank instead"});
    communicators_ =
        devices.size() > 1 ? ThreadTransport<Device>::connect(devices, rendezvous_) : ThreadCommunicators(1);
  }

  void run() {
    std::vector<std::thread> threads;
    threads.reserve(devices_.size());
    for (int rank = 0; rank < rendezvous_->size(); ++rank) {
      try {
        threads.emplace_back([this, rank] { run_rank(rank); });
      } catch (...) {
        record_failure(rank);
        break;
      }
    }
    for (std::thread& thread : threads) thread.join();

    // The first failure is the cause of the others, unless the body has caught it.
    int rank = rendezvous_->first_to_fail();
    if (rank < 0 || !failures_[rank]) {
      for (rank = 0; !failures_[rank];) {
        if (++rank == rendezvous_->size()) return;
      }
    }
    rethrow_from_rank(failures_[rank], text({"rank ", rank, " on ", device_name(devices_[rank])}));
  }

 private:
  void run_rank(int rank) noexcept {
    const RankGenerator generator(random_, rank);
    *host::sharing_ranks = rendezvous_->size();
    try {
      [[maybe_unused]] const auto current = ThreadTransport<Device>::make_current(devices_[rank]);
      distributed::Group<Device> group(devices_[rank], communicators_[rank]);
      call_(body_, group);
      Runtime<Device>::synchronize(devices_[rank]);
      rendezvous_->leave({rank, false});
    } catch (...) {
      record_failure(rank);
      finish_work(rank);
    }
  }

  void record_failure(int rank) {
    failures_[rank] = std::current_exception();
    rendezvous_->leave({rank, true});
  }

  /// Waits for a failed rank's device, so that collectives under way end with good results on the other ranks. If the
  /// device cannot go on, those collectives are aborted.
  void finish_work(int rank) noexcept {
    try {
      Runtime<Device>::synchronize(devices_[rank]);
    } catch (const IndexError&) {  // The device is still usable.
    } catch (const ValueError&) {  // So it is after weights that give no draw.
    } catch (...) {
      if (communicators_[rank]) communicators_[rank]->release_others();
    }
  }

  const std::vector<Device>& devices_;
  Call call_;
  void* body_;
  std::vector<std::exception_ptr> failures_;
  std::shared_ptr<Rendezvous> rendezvous_ = std::make_shared<Rendezvous>(static_cast<int>(devices_.size()));
  ThreadCommunicators communicators_;
  RankGenerator::Start random_{current_generator()};
};

}  // namespace detail::ranks

namespace distributed {

/// Calls `body(group)` on a thread for each device, and returns when all have ended and the devices are idle. If a rank
/// throws, the others stop at their next collective, and this throws an error that names the rank: of the same type if
/// that is one of Sinter's, and otherwise an Error. The original is nested in it.
template <detail::DeviceTag Device, class Body>
void launch(const std::vector<Device>& devices, Body body) {
  const auto call = [](void* erased, Group<Device>& group) { (*static_cast<Body*>(erased))(group); };
  detail::ranks::Launcher<Device>(devices, call, &body).run();
}

template <detail::DeviceTag Device, class Body>
void launch(std::initializer_list<Device> devices, Body body) {
  launch(std::vector<Device>(devices), std::move(body));
}

}  // namespace distributed
}  // namespace sinter
