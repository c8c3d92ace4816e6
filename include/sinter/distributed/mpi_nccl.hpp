#pragma once

// NCCL between processes. MPI only sets it up and holds the meetings, so it need not know about CUDA.

#include <mpi.h>

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <exception>
#include <memory>
#include <vector>

#include "sinter/distributed/mpi_link.hpp"
#include "sinter/distributed/nccl.hpp"

namespace sinter::detail::ranks {

class NcclMpiLink final : public MpiLink, QueuedWork {
 public:
  NcclMpiLink(MPI_Comm parent, Cuda device) : MpiLink(parent), device_(device) {
    const Member mine = introduce();
    join();
    std::vector<Member> members(static_cast<std::size_t>(size()));
    share(&mine, sizeof mine, members.data());
    refuse_shared_gpus(members);
    or_end_job([&] {
      const cuda::CurrentDevice current(device_);
      ncclComm_t handle = nullptr;
      check_nccl(ncclCommInitRank(&handle, size(), members.front().id, rank()), "mpi_group", "ncclCommInitRank");
      communicator_.adopt(handle);
    });
    channel().queued_work = this;
  }
  NcclMpiLink(const NcclMpiLink&) = delete;
  NcclMpiLink& operator=(const NcclMpiLink&) = delete;

  /// NCCL wants all ranks to destroy their communicators together. Where they are not all here, it is aborted.
  ~NcclMpiLink() override {
    channel().leave(is_unwinding());
    if (is_unwinding() || !channel().wait_for_all_to_leave()) communicator_.abort();
  }

  void run(const Transfer& transfer) override {
    or_end_job([&] {
      cuda::Launch launch(device_, {nccl_name(transfer)});
      check_nccl(communicator_.enqueue(transfer, rank(), launch.stream()), call_name(current_call()),
                 nccl_name(transfer));
      launch.check();
    });
  }

 private:
  /// Processes may number their GPUs differently, so a GPU goes by its machine and its UUID.
  struct Member {
    char machine[MPI_MAX_PROCESSOR_NAME];
    cudaUUID_t gpu;
    /// Only that of rank 0 counts.
    ncclUniqueId id;
  };

  Member introduce() const {
    Member mine{};
    int length = 0;
    check_mpi(MPI_Get_processor_name(mine.machine, &length), "MPI_Get_processor_name");
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, cuda::gpu_of(device_).device.ordinal), "cudaGetDeviceProperties");
    mine.gpu = properties.uuid;
    if (rank() == 0) check_nccl(ncclGetUniqueId(&mine.id), "mpi_group", "ncclGetUniqueId");
    return mine;
  }

  static void refuse_shared_gpus(const std::vector<Member>& members) {
    for (std::size_t later = 1; later < members.size(); ++later) {
      for (std::size_t earlier = 0; earlier < later; ++earlier) {
        if (std::memcmp(&members[earlier], &members[later], offsetof(Member, id)) != 0) continue;
        fail<ValueError>({"mpi_group: ranks ", earlier, " and ", later, " have the same GPU of ",
                          members[later].machine,
                          ", but a GPU takes one rank. Pass Cuda{the rank within its machine}, and start no more ",
                          "processes on a machine than it has GPUs"});
      }
    }
  }

  void finish() noexcept override {
    or_end_job([&] { cuda::finish(cuda::gpu_of(device_), cuda::all_queues); });
  }

  void watch_device() noexcept override {
    or_end_job([&] {
      check_for_fault(device_);
      communicator_.check_health(call_name(current_call()));
    });
  }

  /// For work that other processes may be waiting for inside NCCL, where no message reaches them.
  template <class Work>
  void or_end_job(const Work& work) noexcept {
    try {
      work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "sinter: rank %d on Cuda{%d} ends the job, as the others would wait for it for ever: %s\n",
                   rank(), device_.ordinal, error.what());
      MPI_Abort(channel().communicator(), 1);
    }
  }

  Cuda device_;
  Communicator communicator_;
};

template <>
struct MpiTransport<Cuda> {
  static std::shared_ptr<Link> connect(MPI_Comm parent, Cuda device) {
    return std::make_shared<NcclMpiLink>(parent, device);
  }
};

}  // namespace sinter::detail::ranks
