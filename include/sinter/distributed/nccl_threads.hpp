#pragma once

// NCCL between the GPUs of one process. The last rank to reach a collective queues it for all, as one NCCL group, so no
// thread is ever stuck inside NCCL for want of another.

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "sinter/distributed/nccl.hpp"
#include "sinter/distributed/rendezvous.hpp"

namespace sinter::detail::ranks {

/// The NCCL handles of all the ranks in one process.
class Clique {
 public:
  struct Offer {
    const Collective& collective;
    cudaStream_t stream;
  };

  explicit Clique(const std::vector<Cuda>& devices) : handles_(devices.size()) {
    std::vector<int> ordinals;
    for (const Cuda device : devices) ordinals.push_back(cuda::gpu_of(device).device.ordinal);
    std::vector<ncclComm_t> handles(devices.size());
    check_nccl(ncclCommInitAll(handles.data(), static_cast<int>(handles.size()), ordinals.data()), "launch",
               "ncclCommInitAll");
    for (std::size_t rank = 0; rank < handles.size(); ++rank) handles_[rank].adopt(handles[rank]);
  }

  void enqueue(const std::vector<void*>& offers, const char* operation) {
    const std::lock_guard lock(mutex_);
    ncclResult_t status = ncclGroupStart();
    check_nccl(status, operation, "ncclGroupStart");
    for (std::size_t rank = 0; rank < offers.size() && status == ncclSuccess; ++rank) {
      const Offer& offer = *static_cast<const Offer*>(offers[rank]);
      status = handles_[rank].enqueue(offer.collective, static_cast<int>(rank), offer.stream);
    }
    const ncclResult_t at_end = ncclGroupEnd();
    check_nccl(status != ncclSuccess ? status : at_end, operation,
               nccl_name(static_cast<const Offer*>(offers[0])->collective));
  }

  void check_health(int rank, const char* operation) {
    const std::lock_guard lock(mutex_);
    handles_[rank].check_health(operation);
  }

  void abort() noexcept {
    const std::lock_guard lock(mutex_);
    for (NcclHandle& handle : handles_) handle.abort();
  }

 private:
  std::mutex mutex_;
  std::vector<NcclHandle> handles_;
};

class NcclThreadCommunicator final : public ThreadCommunicator {
 public:
  NcclThreadCommunicator(std::shared_ptr<Rendezvous> rendezvous, int rank, Cuda device, std::shared_ptr<Clique> clique)
      : ThreadCommunicator(std::move(rendezvous), rank), device_(device), clique_(std::move(clique)) {}

  void run(const Collective& collective) override {
    try {
      cuda::Launch launch(device_, {nccl_name(collective)});
      Clique::Offer offer{collective, launch.stream()};
      arrive_and_act(&offer, [&](const std::vector<void*>& offers) {
        // If `enqueue` throws, the collective may be queued on only some of the GPUs.
        is_broken_ = true;
        clique_->enqueue(offers, call_name(current_call()));
        is_broken_ = false;
      });
      launch.check();
    } catch (...) {
      stop_others();
      if (is_broken_) clique_->abort();
      throw;
    }
  }

  void release_others() noexcept override { clique_->abort(); }

 private:
  void watch_device() override {
    try {
      check_for_fault(device_);
      clique_->check_health(rank(), call_name(current_call()));
    } catch (...) {
      clique_->abort();
      throw;
    }
  }

  Cuda device_;
  std::shared_ptr<Clique> clique_;
  bool is_broken_ = false;
};

template <>
struct ThreadTransport<Cuda> {
  static ThreadCommunicators connect(const std::vector<Cuda>& devices, const std::shared_ptr<Rendezvous>& rendezvous) {
    for (std::size_t later = 1; later < devices.size(); ++later) {
      for (std::size_t earlier = 0; earlier < later; ++earlier) {
        if (devices[earlier] != devices[later]) continue;
        fail<ValueError>({"launch: ", device_name(devices[later]), " is listed twice, for ranks ", earlier, " and ",
                          later, ", but a GPU takes one rank. List each once, as diagnose().usable does"});
      }
    }
    const auto clique = std::make_shared<Clique>(devices);
    ThreadCommunicators communicators;
    for (int rank = 0; rank < rendezvous->size(); ++rank) {
      communicators.push_back(std::make_shared<NcclThreadCommunicator>(rendezvous, rank, devices[rank], clique));
    }
    return communicators;
  }

  static cuda::CurrentDevice make_current(Cuda device) { return cuda::CurrentDevice(cuda::gpu_of(device).device); }
};

}  // namespace sinter::detail::ranks
