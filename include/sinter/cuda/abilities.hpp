#pragma once

// The one header of this back end that a C++ compiler reads too.

#include <atomic>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"

namespace sinter::detail {

template <>
struct Abilities<Cuda> {
  static constexpr bool has_host_memory = false;
  static constexpr bool runs_any_epilogue = false;
  static constexpr bool fuses_products = true;
  static constexpr bool keeps_rows_in_memory = false;
  static constexpr bool skips_plans = false;

  static CopyCompactly<Cuda> compact_copier() { return *copier; }

  /// The file that makes a Cuda tensor sets this, so that a .cpp file can reshape that tensor too.
  static inline constinit ProcessWide<std::atomic<CopyCompactly<Cuda>>> copier{"compact copier"};
};

}  // namespace sinter::detail
