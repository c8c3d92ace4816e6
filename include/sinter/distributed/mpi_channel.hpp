#pragma once

// The MPI communicator that a group has to itself. A process that leaves the group takes part in one last negotiation,
// to say so. It does not wait for that to end, since the others may be in MPI calls of their own, so its channel stays
// open until they have taken part too.

#include <mpi.h>
#include <atomic>

#include <cstddef>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/core/process_state.hpp"
#include "sinter/distributed/communicator.hpp"

namespace sinter::detail::ranks {

inline void check_mpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  char words[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, words, &length);
  fail<Error>({call, " failed: ", std::string_view(words, static_cast<std::size_t>(length))});
}

/// Returns the number of processes in the communicator. Throws unless a group can be made of them.
inline int checked_size(MPI_Comm communicator) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0) fail<ValueError>({"mpi_group: MPI has not started. Call MPI_Init first"});
  if (ended != 0) fail<ValueError>({"mpi_group: MPI has ended. Call MPI_Finalize last"});
  if (communicator == MPI_COMM_NULL) {
    fail<ValueError>({"mpi_group: the communicator is MPI_COMM_NULL. Only its members can make a group of one"});
  }
  int joins_two_groups = 0;
  check_mpi(MPI_Comm_test_inter(communicator, &joins_two_groups), "MPI_Comm_test_inter");
  if (joins_two_groups != 0) fail<ValueError>({"mpi_group: this is an intercommunicator. Use MPI_Intercomm_merge"});
  int size = 0;
  check_mpi(MPI_Comm_size(communicator, &size), "MPI_Comm_size");
  return size;
}

/// A device whose queued work other processes may be waiting for.
struct QueuedWork {
  virtual void finish() noexcept = 0;

 protected:
  ~QueuedWork() = default;
};

class MpiChannel {
 public:
  /// If this is set, the work is finished before this process leaves the group.
  QueuedWork* queued_work = nullptr;

  static std::shared_ptr<MpiChannel> open(MPI_Comm parent) {
    std::shared_ptr<MpiChannel> channel(new MpiChannel(parent));
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    if (all.key == MPI_KEYVAL_INVALID) {  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
      check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_all, &all.key, nullptr), "MPI_Comm_create_keyval");
      check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, all.key, nullptr), "MPI_Comm_set_attr");
    }
    std::erase_if(all.channels, [](const auto& old) { return old.use_count() == 1 && old->close_if_done(); });
    all.channels.push_back(channel);
    return channel;
  }

  MPI_Comm communicator() const { return communicator_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(last_signatures_.size()); }

  /// Throws once any rank is known to have left.
  void require_all_present(GroupCall call) const {
    if (communicator_ == MPI_COMM_NULL) fail<ValueError>({call_name(call), ": MPI has ended. Call MPI_Finalize last"});
    departure_.throw_if_any(call);
  }

  void note_departures(const CallSignature* signatures) {
    for (int other = size() - 1; other >= 0; --other) {
      const bool failed = signatures[other].call == GroupCall::leave_failing;
      if (failed || (signatures[other].call == GroupCall::leave && !departure_.failed)) departure_ = {other, failed};
    }
  }

  /// Tells the other ranks that this one leaves. If another has left already, there are no more negotiations, and
  /// nothing is sent.
  void leave(bool failed) noexcept {
    if (QueuedWork* work = std::exchange(queued_work, nullptr)) work->finish();
    if (departure_.rank >= 0) return;
    departure_ = {rank_, failed};
    leave_signature_.call = failed ? GroupCall::leave_failing : GroupCall::leave;
    MPI_Iallgather(&leave_signature_, sizeof(CallSignature), MPI_BYTE, last_signatures_.data(), sizeof(CallSignature),
                   MPI_BYTE, communicator_, &request_);
  }

  /// Waits for the negotiation that `leave` began. Returns whether all ranks left in it, none of them with an
  /// exception.
  bool wait_for_all_to_leave() noexcept {
    if (request_ != MPI_REQUEST_NULL) MPI_Wait(&request_, MPI_STATUS_IGNORE);
    for (const CallSignature& signature : last_signatures_) {
      if (signature.call != GroupCall::leave) return false;
    }
    return true;
  }

 private:
  struct Registry {
    std::mutex mutex;
    int key = MPI_KEYVAL_INVALID;
    std::vector<std::shared_ptr<MpiChannel>> channels;
  };

  explicit MpiChannel(MPI_Comm parent) : last_signatures_(static_cast<std::size_t>(checked_size(parent))) {
    check_mpi(MPI_Comm_dup(parent, &communicator_), "MPI_Comm_dup");
    check_mpi(MPI_Comm_rank(communicator_, &rank_), "MPI_Comm_rank");
  }

  /// It is never destroyed, since MPI_Finalize may run after main.
  static Registry& registry() {
    static constinit ProcessWide<std::atomic<Registry*>> shared{"MPI channels"};
    if (shared->load() == nullptr) {
      auto* const made = new Registry;
      if (Registry* none = nullptr; !shared->compare_exchange_strong(none, made)) delete made;
    }
    return *shared->load();
  }

  static int close_all(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    for (const auto& channel : all.channels) channel->leave(false);
    for (const auto& channel : all.channels) {
      channel->wait_for_all_to_leave();
      channel->close_if_done();
    }
    all.channels.clear();
    return MPI_Comm_free_keyval(&all.key);
  }

  bool close_if_done() noexcept {
    int done = 0;
    MPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    if (done != 0) MPI_Comm_free(&communicator_);
    return done != 0;
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  Departure departure_;
  CallSignature leave_signature_{};
  std::vector<CallSignature> last_signatures_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace sinter::detail::ranks
