#pragma once

// What joins a rank to the others. Before any data moves, the ranks' hosts meet and compare what they are about to do,
// so that no rank enters a collective of NCCL or MPI that another will miss or get wrong. No meeting waits for a GPU.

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
  constexpr const char* names[] = {"mpi_group", "all_reduce", "gather", "broadcast", "average_gradients", "", ""};
  return names[static_cast<int>(call)];
}

/// What a rank brings to a meeting.
struct Intent {
  GroupCall call;
  Index rows = 0;
  Index root = 0;
  /// How many parameters have no gradient here.
  Index missing_gradients = 0;
  /// A hash of the weights, where those are to be compared, and otherwise 0.
  std::uint64_t weights = 0;
  /// Where the model lies, which tells whether two threads hold the same one.
  std::uint64_t address = 0;
  /// Of the text that lists the tensors; `Link::agree` fills them in.
  std::uint64_t layout_hash = 0;
  std::uint64_t layout_bytes = 0;
};

/// FNV-1a.
inline std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

/// The types in which every transport can add.
enum class Summand { float32, float64, int32, int64, uint8 };

template <class T>
inline constexpr Summand summand_of = std::same_as<T, float>          ? Summand::float32
                                      : std::same_as<T, double>       ? Summand::float64
                                      : std::same_as<T, std::int32_t> ? Summand::int32
                                      : std::same_as<T, std::int64_t> ? Summand::int64
                                                                      : Summand::uint8;

/// One collective, in place, in the device's memory.
struct Transfer {
  /// For `all_gather`, the data has a part of `bytes` for each rank, and each rank has filled its own.
  enum class Kind { sum, broadcast, all_gather };

  Kind kind;
  char* data;
  std::size_t bytes;
  Summand type = Summand::uint8;
  int root = 0;

  std::size_t element_size() const {
    return type == Summand::uint8 ? 1 : type == Summand::float32 || type == Summand::int32 ? 4 : 8;
  }
};

/// The first rank to have left a group, after which no collective can complete.
struct Departure {
  int rank = -1;
  bool failed = false;

  void throw_if_any(GroupCall call) const {
    if (rank < 0) return;
    if (failed)
      fail<Error>({call_name(call), ": rank ", rank, " has stopped with an exception, so this one stops too"});
    fail<ValueError>({call_name(call), ": rank ", rank,
                      " has left the group without making this call. Every rank must ",
                      "make the same calls in the same order, even one that has no rows"});
  }
};

/// One rank's end. Every member function that moves anything is a collective.
class Link {
 public:
  Link(int rank, int size) : rank_(rank), size_(size) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Meets the others, and returns what each has brought. Throws on all ranks unless they make the same call on tensors
  /// of the same `layout`, which has a line for each. What is apt to fail, such as allocating, must come before.
  std::vector<Intent> agree(Intent mine, const std::string& layout = {}) {
    if (current_capture != 0) {
      fail<ValueError>({"capture: the body calls ", call_name(mine.call), ", but a replay could not tell that another ",
                        "rank has failed. Capture the work before and after it as two graphs"});
    }
    mine.layout_hash = hash_bytes(layout);
    mine.layout_bytes = layout.size();
    call_ = mine.call;
    std::vector<Intent> all(static_cast<std::size_t>(size_));
    meet(mine, all.data());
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

  /// After `agree`: gathers `bytes` of host memory from each rank.
  virtual void share(const void* mine, std::size_t bytes, void* all) = 0;
  /// After `agree`. On Cuda it joins the current stream, and the caller has touched the storage.
  virtual void run(const Transfer& transfer) = 0;
  /// Whether the ranks are threads of one process.
  virtual bool shares_memory() const = 0;

  /// The models whose weights were once the same on all ranks.
  std::vector<std::uint64_t> matched_models;

 protected:
  virtual void meet(const Intent& mine, Intent* all) { share(&mine, sizeof mine, all); }
  GroupCall current_call() const { return call_; }

 private:
  [[noreturn, gnu::cold]] void fail_on_layouts(const std::vector<Intent>& intents, int other, std::string layout) {
    const std::size_t room = std::max(intents[0].layout_bytes, intents[other].layout_bytes) + 1;
    layout.resize(room);
    std::string layouts(room * intents.size(), '\0');
    share(layout.data(), room, layouts.data());
    const std::string_view first = layouts.c_str();
    const std::string_view second = layouts.c_str() + room * other;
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
