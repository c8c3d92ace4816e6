#pragma once

// Communicators between processes: negotiation over MPI for any device, and the collectives of Host.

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

class MpiCommunicator : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm parent) : MpiCommunicator(MpiChannel::open(parent)) {}
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  ~MpiCommunicator() override {
    channel_->leave(is_unwinding());
    if (holds_generator_) process_generator->rank = -1;
  }

  void all_gather_host(const void* mine, std::size_t bytes, void* all) final {
    constexpr double seconds_between_watches = milliseconds_between_watches / 1000.0;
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

  /// Holds the group's first negotiation, and sets up this rank's random numbers. In a process that is in several
  /// groups, the first group decides them.
  void join() {
    negotiate({GroupCall::join});
    const CommonRandom mine = CommonRandom::of(*process_generator);
    std::vector<CommonRandom> all(static_cast<std::size_t>(size()));
    all_gather_host(&mine, sizeof mine, all.data());
    holds_generator_ = process_generator->rank < 0;
    if (holds_generator_) become_rank(*process_generator, rank(), all.front());
  }

  /// Called now and then during a long wait, since the rank that is late may be waiting for this one's device.
  virtual void watch_device() noexcept {}

 private:
  explicit MpiCommunicator(std::shared_ptr<MpiChannel> channel)
      : Communicator(channel->rank(), channel->size()), channel_(std::move(channel)) {}

  void exchange_signatures(const CallSignature& mine, CallSignature* all) final {
    channel_->require_all_present(mine.call);
    all_gather_host(&mine, sizeof mine, all);
    channel_->note_departures(all);
    channel_->require_all_present(mine.call);
  }

  std::shared_ptr<MpiChannel> channel_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  bool holds_generator_ = false;
};

class HostMpiCommunicator final : public MpiCommunicator {
 public:
  /// MPI counts elements in an int, so one call moves at most this many bytes.
  static constexpr std::size_t max_call_bytes = std::size_t{1} << 30U;

  /// A collective of more than `piece` bytes takes several MPI calls.
  explicit HostMpiCommunicator(MPI_Comm parent, std::size_t piece = max_call_bytes)
      : MpiCommunicator(parent), piece_(piece) {
    join();
  }

  void run(const Collective& collective) override {
    switch (collective.kind) {
      case Collective::Kind::all_reduce: return all_reduce(collective);
      case Collective::Kind::broadcast: return broadcast(collective);
      case Collective::Kind::all_gather: return all_gather(collective);
    }
  }

 private:
  void all_reduce(const Collective& collective) const {
    for_each_piece(collective, [&](char* data, int count, MPI_Datatype type) {
      check_mpi(MPI_Allreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, channel().communicator()), "MPI_Allreduce");
    });
  }

  void broadcast(const Collective& collective) const {
    for_each_piece(collective, [&](char* data, int count, MPI_Datatype type) {
      check_mpi(MPI_Bcast(data, count, type, collective.root, channel().communicator()), "MPI_Bcast");
    });
  }

  void all_gather(const Collective& collective) const {
    if (collective.bytes * size() <= piece_) {
      return check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, collective.data, static_cast<int>(collective.bytes),
                                     MPI_BYTE, channel().communicator()),
                       "MPI_Allgather");
    }
    for (int root = 0; root < size(); ++root) {
      char* part = collective.data + collective.bytes * root;
      broadcast({Collective::Kind::broadcast, part, collective.bytes, DataType::uint8, root});
    }
  }

  static MPI_Datatype mpi_type(DataType type) {
    switch (type) {
      case DataType::float32: return MPI_FLOAT;
      case DataType::float64: return MPI_DOUBLE;
      case DataType::int32: return MPI_INT32_T;
      case DataType::int64: return MPI_INT64_T;
      case DataType::uint8: return MPI_UINT8_T;
    }
    __builtin_unreachable();
  }

  template <class Call>
  void for_each_piece(const Collective& collective, const Call& call) const {
    for (std::size_t done = 0; done < collective.bytes; done += piece_) {
      const auto count = static_cast<int>(std::min(piece_, collective.bytes - done) / collective.element_size());
      call(collective.data + done, count, mpi_type(collective.type));
    }
  }

  std::size_t piece_;
};

/// Connects processes on one kind of device. Each specialisation has `static std::shared_ptr<Communicator>
/// connect(parent, device)`.
template <class Device>
struct MpiTransport : Runtime<Device> {};

template <>
struct MpiTransport<Host> {
  static std::shared_ptr<Communicator> connect(MPI_Comm parent, Host /*device*/) {
    return std::make_shared<HostMpiCommunicator>(parent);
  }
};

}  // namespace sinter::detail::ranks
