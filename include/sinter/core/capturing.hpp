#pragma once

// What a thread is recording, and the rules that a capture has on either device.

#include <atomic>
#include <cstdint>

#include "sinter/core/device.hpp"
#include "sinter/core/errors.hpp"
#include "sinter/core/process_state.hpp"

namespace sinter::detail {

/// The number of the capture that this thread is recording, on either device, or 0.
inline constinit thread_local PerThread<std::uint32_t> current_capture{"number of the capture"};
/// The same where it is a capture on Host.
inline constinit thread_local PerThread<std::uint32_t> current_host_capture{"number of the capture on Host"};

/// A body is called through a pointer that the compiler cannot follow, so no function sees the answer change. Saying so
/// lets compilers move the question out of the user's loops over `data()`.
[[gnu::const, gnu::noinline]] inline std::uint32_t capture_on(Host /*device*/) noexcept {
  return *current_host_capture;
}
inline std::uint32_t capture_on(Cuda /*device*/) noexcept { return *current_capture; }

/// Whether anybody but the caller has a use for a storage. An open graph on Host holds what it allocated, but has none.
inline bool has_other_user(const Storage& storage) {
  return storage.is_shared(storage.allocated_in != 0 && storage.allocated_in == capture_on(Host{}) ? 2 : 1);
}

/// The number of a new capture.
inline std::uint32_t number_capture() {
  if (*current_capture != 0)
    fail<ValueError>({"capture: the body begins another capture. Call the inner body itself; it is recorded too"});
  static constinit ProcessWide<std::atomic<std::uint32_t>> count{"count of captures"};
  return ++*count;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_replay(bool is_moved_from) {
  fail<ValueError>({is_moved_from
                        ? "replay: this graph was moved from. Call the one that it was moved to"
                        : "capture: the body replays another graph, which cannot be recorded. Call that graph's body"});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_captured_elements() {
  fail<ValueError>(
      {"capture: the body reaches the elements of a Host tensor itself, through data(), x(i, j) or a file. That would "
       "run once, before any value is there. Do it between replays, or write it with elementwise or set"});
}

}  // namespace sinter::detail
