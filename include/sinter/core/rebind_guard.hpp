#pragma once

#include <cstdint>

#include "sinter/core/capturing.hpp"
#include "sinter/core/device.hpp"

namespace sinter::detail {

/// Refuses `x = x + 1` under capture: every replay would read the old storage again. Handles made in the body may be
/// rebound, so each remembers the capture that it was made in.
template <class Device>
class RebindGuard {
 public:
  RebindGuard() = default;
  RebindGuard(const RebindGuard& /*other*/) noexcept {}
  RebindGuard& operator=(const RebindGuard&) = delete;
  ~RebindGuard() = default;

  /// Gives an outside handle back the storage that was moved from it, and says whether it did.
  bool restores_moved(StorageRef& source, const StorageRef& moved) const noexcept {
    return capture_on(Device{}) != 0 && restore_if_outside(source, moved);
  }

  void check(const Storage* storage) const {
    if (capture_on(Device{}) != 0) refuse_if_outside_and_read(storage);
  }

 private:
  bool is_outside() const { return made_in_ != capture_on(Device{}); }

  [[gnu::cold, gnu::noinline]] bool restore_if_outside(StorageRef& source, const StorageRef& moved) const noexcept {
    if (is_outside()) source = moved;
    return is_outside();
  }

  [[gnu::cold, gnu::noinline]] void refuse_if_outside_and_read(const Storage* storage) const {
    if (!is_outside() || storage == nullptr) return;
    if (storage->read_by_capture.load(std::memory_order_relaxed) != capture_on(Device{})) return;
    fail<ValueError>(
        {"capture: the body rebinds an outside tensor that it reads, so every replay would read the old "
         "one. Write in place: x += 1 or x.assign(...), not x = x + 1"});
  }

  std::uint32_t made_in_ = capture_on(Device{});
};

}  // namespace sinter::detail
