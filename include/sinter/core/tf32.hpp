#pragma once

#include <atomic>

#include "sinter/core/process_state.hpp"

namespace sinter {
namespace detail {

inline constinit ProcessWide<std::atomic<bool>> tf32_allowed{"TF32", false};

}  // namespace detail

/// Lets float matrix products on a GPU run on tensor cores, which round their inputs to 10 bits of mantissa. It is
/// off at first and holds for the whole process. A captured graph keeps the setting that it was recorded with.
inline void allow_tf32(bool allowed) { detail::tf32_allowed->store(allowed, std::memory_order_relaxed); }

}  // namespace sinter
