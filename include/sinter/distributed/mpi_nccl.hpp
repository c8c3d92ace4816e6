#pragma once

// NCCL between processes. MPI only sets it up and carries the negotiations, so it need not know about CUDA.

#include <mpi.h>

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <exception>
#include <memory>
#include <vector>

#include "sinter/distributed/mpi_communicator.hpp"
#include "sinter/distributed/nccl.hpp"

namespace sinter::detail::ranks {

class NcclMpiCommunicator final : public MpiCommunicator, QueuedWork {
 public:
  NcclMpiCommunicator(MPI_Comm parent, Cuda device) : MpiCommunicator(parent), device_(device) {
    const Member mine = introduce();
    join();
    std::vector<Member> members(static_cast<std::size_t>(size()));
    all_gather_host(&mine, sizeof mine, members.data());
    refuse_shared_gpus(members);
    run_or_abort_job([&] {
      const cuda::CurrentDevice current(device_);
      ncclComm_t handle = nullptr;
      check_nccl(ncclCommInitRank(&handle, size(), members.front().id, rank()), "mpi_group", "ncclCommInitRank");
      nccl_.adopt(handle);
    });
    channel().queued_work = this;
  }
  NcclMpiCommunicator(const NcclMpiCommunicator&) = delete;
  NcclMpiCommunicator& operator=(const NcclMpiCommunicator&) = delete;

  /// NCCL needs all ranks to destroy their communicators together. Unless all are leaving now, this one is aborted
  /// instead.
  ~NcclMpiCommunicator() override {
    channel().leave(is_unwinding());
    if (is_unwinding() || !channel().wait_for_all_to_leave()) nccl_.abort();
  }

  void run(const Collective& collective) override {
    run_or_abort_job([&] {
      cuda::Launch launch(device_, {nccl_name(collective)});
      check_nccl(nccl_.enqueue(collective, rank(), launch.stream()), call_name(current_call()), nccl_name(collective));
      launch.check();
    });
  }

 private:
  /// Processes may number their GPUs differently, so a GPU goes by its machine and its UUID.
  struct Member {
    char machine[MPI_MAX_PROCESSOR_NAME];
    cudaUUID_t gpu;
    /// NCCL uses only the id of rank 0.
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
    run_or_abort_job([&] { cuda::finish(cuda::gpu_of(device_), cuda::all_queues); });
  }

  void watch_device() noexcept override {
    run_or_abort_job([&] {
      check_for_fault(device_);
      nccl_.check_health(call_name(current_call()));
    });
  }

  /// Runs work that other processes may be waiting for inside NCCL, where no message reaches them. If the work throws,
  /// the whole job is aborted.
  template <class Work>
  void run_or_abort_job(const Work& work) noexcept {
    try {
      work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "sinter: rank %d on Cuda{%d} ends the job, as the others would wait for it for ever: %s\n",
                   rank(), device_.ordinal, error.what());
      MPI_Abort(channel().communicator(), 1);
    }
  }

  Cuda device_;
  NcclHandle nccl_;
};

template <>
struct MpiTransport<Cuda> {
  static std::shared_ptr<Communicator> connect(MPI_Comm parent, Cuda device) {
    return std::make_shared<NcclMpiCommunicator>(parent, device);
  }
};

}  // namespace sinter::detail::ranks
