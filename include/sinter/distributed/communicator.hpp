#pragma once

// The communicator, which connects one rank to the others. Before any data moves, the ranks' hosts negotiate: they
// exchange and compare the signatures of the calls that they are about to make, so that no rank enters a collective of
// NCCL or MPI that another will miss or get wrong. A negotiation never waits for a GPU.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/core/element.hpp"
#include "sinter/core/rebind_guard.hpp"

namespace sinter::detail::ranks {

enum class GroupCall : std::int64_t { join, all_reduce, gather, broadcast, average_gradients, leave, leave_failing };

inline const char* call_name(GroupCall call) {
  switch (call) {
    case GroupCall::join: return "mpi_group";
    case GroupCall::all_reduce: return "all_reduce";
    case GroupCall::gather: return "gather";
    case GroupCall::broadcast: return "broadcast";
    case GroupCall::average_gradients: return "average_gradients";
    case GroupCall::leave:
    case GroupCall::leave_failing: break;
  }
  return "";
}

/// Describes the call that one rank is about to make. The ranks exchange these when they negotiate.
struct CallSignature {
  GroupCall call;
  Index rows = 0;
  Index root = 0;
  /// How many parameters have no gradient here.
  Index missing_gradients = 0;
  /// A hash of the weights, where those are to be compared, and otherwise 0.
  std::uint64_t weights = 0;
  /// The address of the model, which tells whether two threads hold the same one.
  std::uint64_t address = 0;
  /// The hash and the length of the text that lists the tensors. `Communicator::negotiate` fills them in.
  std::uint64_t layout_hash = 0;
  std::uint64_t layout_bytes = 0;
};

/// Hashes bytes with FNV-1a, going on from `hash`.
inline std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

/// The types in which every transport can add.
enum class DataType { float32, float64, int32, int64, uint8 };

template <class T>
constexpr DataType data_type_of() {
  if constexpr (std::same_as<T, float>) {
    return DataType::float32;
  } else if constexpr (std::same_as<T, double>) {
    return DataType::float64;
  } else if constexpr (std::same_as<T, std::int32_t>) {
    return DataType::int32;
  } else if constexpr (std::same_as<T, std::int64_t>) {
    return DataType::int64;
  } else {
    static_assert(Integer<T> && sizeof(T) == 1, "sinter: ranks cannot add this element type; cast it first");
    // Sums that wrap have the same bits with a sign as without.
    return DataType::uint8;
  }
}

/// One collective, in place, in the device's memory.
struct Collective {
  /// `all_reduce` adds. For `all_gather`, the data has a part of `bytes` for each rank, and each rank has filled its
  /// own.
  enum class Kind { all_reduce, broadcast, all_gather };

  Kind kind;
  char* data;
  std::size_t bytes;
  DataType type = DataType::uint8;
  int root = 0;

  std::size_t element_size() const {
    switch (type) {
      case DataType::float32: return sizeof(float);
      case DataType::float64: return sizeof(double);
      case DataType::int32: return sizeof(std::int32_t);
      case DataType::int64: return sizeof(std::int64_t);
      case DataType::uint8: return sizeof(std::uint8_t);
    }
    __builtin_unreachable();
  }
};

/// The first rank to have left a group, after which no collective can complete.
struct Departure {
  int rank = -1;
  bool failed = false;

  void throw_if_any(GroupCall call) const {
    if (rank < 0) return;
    if (failed) {
      fail<Error>({call_name(call), ": rank ", rank, " has stopped with an exception, so this one stops too"});
    }
    fail<ValueError>({call_name(call), ": rank ", rank,
                      " has left the group without making this call. Every rank must ",
                      "make the same calls in the same order, even one that has no rows"});
  }
};

/// A rank that waits for the others checks this often whether its own device has failed. That is too seldom to cost
/// anything, and soon enough for the user.
inline constexpr int milliseconds_between_watches = 100;

/// One rank's connection to the others. Every rank must make the same calls to `negotiate`, `all_gather_host` and
/// `run`, in the same order.
class Communicator {
 public:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Exchanges signatures with the other ranks, and returns them all. Throws on all ranks unless they make the same
  /// call on tensors of the same `layout`, which has a line for each tensor. Work that may fail, such as allocating,
  /// must come before this.
  std::vector<CallSignature> negotiate(CallSignature mine, const std::string& layout = {}) {
    if (*current_capture != 0) {
      fail<ValueError>({"capture: the body calls ", call_name(mine.call), ", but a replay could not tell that another ",
                        "rank has failed. Capture the work before and after it as two graphs"});
    }
    mine.layout_hash = hash_bytes(layout);
    mine.layout_bytes = layout.size();
    call_ = mine.call;
    std::vector<CallSignature> all(static_cast<std::size_t>(size_));
    exchange_signatures(mine, all.data());
    for (int other = 1; other < size_; ++other) {
      if (all[other].call == all[0].call) continue;
      fail<ValueError>({"rank 0 calls ", call_name(all[0].call), " while rank ", other, " calls ",
                        call_name(all[other].call), ". Every rank must make the same calls in the same order"});
    }
    for (int other = 1; other < size_; ++other) {
      if (all[other].layout_hash != all[0].layout_hash) fail_on_layouts(all, other, layout);
    }
    return all;
  }

  /// Gathers `bytes` of host memory from each rank. Call it only after `negotiate`.
  virtual void all_gather_host(const void* mine, std::size_t bytes, void* all) = 0;
  /// Runs a collective. Call it only after `negotiate`. On Cuda it is queued on the current stream, and the caller must
  /// have passed the storage to `Runtime::touch`.
  virtual void run(const Collective& collective) = 0;
  /// Whether the ranks are threads of one process.
  virtual bool shares_memory() const = 0;

  /// The models whose weights were once the same on all ranks.
  std::vector<std::uint64_t> matched_models;

 protected:
  virtual void exchange_signatures(const CallSignature& mine, CallSignature* all) {
    all_gather_host(&mine, sizeof mine, all);
  }
  GroupCall current_call() const { return call_; }

 private:
  [[noreturn, gnu::cold]] void fail_on_layouts(const std::vector<CallSignature>& signatures, int other,
                                               std::string layout) {
    const std::size_t slot_bytes = std::max(signatures[0].layout_bytes, signatures[other].layout_bytes) + 1;
    layout.resize(slot_bytes);
    std::string layouts(slot_bytes * signatures.size(), '\0');
    all_gather_host(layout.data(), slot_bytes, layouts.data());
    const std::string_view first = layouts.c_str();
    const std::string_view second = layouts.c_str() + slot_bytes * other;
    const auto same = std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first - first.begin();
    const std::size_t start = first.substr(0, same).rfind('\n') + 1;
    const auto line = [&](std::string_view all) {
      return start < all.size() ? all.substr(start, all.find('\n', start) - start) : "nothing more";
    };
    const bool is_model = call_ == GroupCall::broadcast || call_ == GroupCall::average_gradients;
    fail<ShapeError>({call_name(call_), ": the ranks differ: rank 0 has ", line(first), " where rank ", other, " has ",
                      line(second), is_model ? ". Build the same model on every rank" : ". Give all ranks the same"});
  }

  int rank_;
  int size_;
  GroupCall call_ = GroupCall::join;
};

}  // namespace sinter::detail::ranks
