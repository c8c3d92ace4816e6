#pragma once

// Links between processes: the meetings of any device, and the collectives of Host.

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "sinter/distributed/mpi_channel.hpp"
#include "sinter/distributed/rank_random.hpp"

namespace sinter::detail::ranks {

class MpiLink : public Link {
 public:
  explicit MpiLink(MPI_Comm parent) : MpiLink(MpiChannel::open(parent)) {}
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;

  ~MpiLink() override {
    channel_->leave(is_unwinding());
    if (holds_generator_) process_generator.rank = -1;
  }

  void share(const void* mine, std::size_t bytes, void* all) final {
    constexpr double seconds_between_watches = 0.1;
    const auto count = static_cast<int>(bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, channel_->communicator(), &request),
              "MPI_Iallgather");
    double watched = MPI_Wtime();
    for (int done = 0; done == 0;) {
      check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
      if (MPI_Wtime() < watched + seconds_between_watches) continue;
      watch_device();
      watched = MPI_Wtime();
    }
  }

  bool shares_memory() const final { return false; }

 protected:
  MpiChannel& channel() const { return *channel_; }
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }

  /// The first meeting. In a process that is in several groups, the first of them decides its random numbers.
  void join() {
    agree({GroupCall::join});
    const CommonRandom mine = CommonRandom::of(process_generator);
    std::vector<CommonRandom> all(static_cast<std::size_t>(size()));
    share(&mine, sizeof mine, all.data());
    holds_generator_ = process_generator.rank < 0;
    if (holds_generator_) become_rank(process_generator, rank(), all.front());
  }

  /// Called now and then during a long wait, since the rank that is late may be waiting for this one's device.
  virtual void watch_device() noexcept {}

 private:
  explicit MpiLink(std::shared_ptr<MpiChannel> channel)
      : Link(channel->rank(), channel->size()), channel_(std::move(channel)) {}

  void meet(const Intent& mine, Intent* all) final {
    channel_->require_whole(mine.call);
    share(&mine, sizeof mine, all);
    channel_->note_departures(all);
    channel_->require_whole(mine.call);
  }

  std::shared_ptr<MpiChannel> channel_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  bool holds_generator_ = false;
};

class HostMpiLink final : public MpiLink {
 public:
  /// MPI counts in int, so more than `piece` bytes take several calls.
  explicit HostMpiLink(MPI_Comm parent, std::size_t piece = std::size_t{1} << 30U) : MpiLink(parent), piece_(piece) {
    join();
  }

  void run(const Transfer& transfer) override {
    if (transfer.kind != Transfer::Kind::all_gather) return run_in_pieces(transfer);
    if (transfer.bytes * size() <= piece_) {
      return check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, transfer.data, static_cast<int>(transfer.bytes),
                                     MPI_BYTE, channel().communicator()),
                       "MPI_Allgather");
    }
    for (int root = 0; root < size(); ++root) {
      char* part = transfer.data + transfer.bytes * root;
      run_in_pieces({Transfer::Kind::broadcast, part, transfer.bytes, Summand::uint8, root});
    }
  }

 private:
  void run_in_pieces(const Transfer& transfer) const {
    const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T, MPI_UINT8_T};
    MPI_Datatype type = types[static_cast<int>(transfer.type)];
    MPI_Comm communicator = channel().communicator();
    for (std::size_t done = 0; done < transfer.bytes; done += piece_) {
      const auto count = static_cast<int>(std::min(piece_, transfer.bytes - done) / transfer.element_size());
      char* data = transfer.data + done;
      if (transfer.kind == Transfer::Kind::sum) {
        check_mpi(MPI_Allreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, communicator), "MPI_Allreduce");
      } else {
        check_mpi(MPI_Bcast(data, count, type, transfer.root, communicator), "MPI_Bcast");
      }
    }
  }

  std::size_t piece_;
};

/// How processes on one kind of device are joined. Each has `static std::shared_ptr<Link> connect(parent, device)`.
template <class Device>
struct MpiTransport : Runtime<Device> {};

template <>
struct MpiTransport<Host> {
  static std::shared_ptr<Link> connect(MPI_Comm parent, Host /*device*/) {
    return std::make_shared<HostMpiLink>(parent);
  }
};

}  // namespace sinter::detail::ranks
