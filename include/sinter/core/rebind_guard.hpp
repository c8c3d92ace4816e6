#pragma once

#include <cstdint>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"

namespace sinter::detail {

/// The number of the capture that this thread is recording, or 0.
inline constinit thread_local PerThread<std::uint32_t> current_capture{"number of the capture"};

/// Refuses `x = x + 1` under capture: every replay would read the old storage again. Handles made in the body may be
/// rebound, so each remembers the capture that it was made in.
template <class Device>
struct RebindGuard {
  static constexpr bool restores_moved(StorageRef& /*source*/, const StorageRef& /*moved*/) { return false; }
  void check(const Storage* /*storage*/) const {}
};

template <>
class RebindGuard<Cuda> {
 public:
  RebindGuard() = default;
  RebindGuard(const RebindGuard& /*other*/) noexcept {}
  RebindGuard& operator=(const RebindGuard&) = delete;
  ~RebindGuard() = default;

  /// Gives an outside handle back the storage that was moved from it, and says whether it did.
  [[gnu::noinline]] bool restores_moved(StorageRef& source, const StorageRef& moved) const noexcept {
    if (is_outside()) source = moved;
    return is_outside();
  }

  [[gnu::noinline]] void check(const Storage* storage) const {
    if (!is_outside() || storage == nullptr) return;
    if (storage->read_by_capture.load(std::memory_order_relaxed) != *current_capture) return;
    fail<ValueError>(
        {"capture: the body rebinds an outside tensor that it reads, so every replay would read the old "
         "one. Write in place: x += 1 or x.assign(...), not x = x + 1"});
  }

 private:
  /// Whether this thread is recording a capture that began after the handle was made.
  bool is_outside() const { return *current_capture != 0 && made_in_ != *current_capture; }

  std::uint32_t made_in_ = *current_capture;
};

}  // namespace sinter::detail
