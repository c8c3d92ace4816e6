#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sinter/core/counted.hpp"

namespace sinter::detail {

/// A counted block of memory. Each back end derives its own kinds, so a file that knows nothing of a device can
/// still release its memory.
class Storage : public Counted {
 public:
  std::uint64_t write_count() const noexcept { return writes_.load(std::memory_order_relaxed); }
  /// Threads that write one storage must lock it themselves, so the count needs no atomic addition.
  void count_write() noexcept { writes_.store(write_count() + 1, std::memory_order_relaxed); }

  void* data = nullptr;
  std::size_t bytes = 0;
  /// Whether it is the user's memory, which another storage may cover too.
  bool borrowed = false;
  bool read_only = false;
  /// The capture that allocated this storage, and the last others to read and, on Host, to write it. Each may be 0.
  std::uint32_t allocated_in = 0;
  std::atomic<std::uint32_t> read_by_capture{0};
  std::atomic<std::uint32_t> written_by_capture{0};

 private:
  std::atomic<std::uint64_t> writes_{0};
};

using StorageRef = Ref<Storage>;

/// Keeps any object alive for as long as it lives: the owner of wrapped memory.
template <class Owner>
struct OwnerStorage final : Storage {
  explicit OwnerStorage(Owner held) : owner(std::move(held)) {}
  Owner owner;
};

}  // namespace sinter::detail
