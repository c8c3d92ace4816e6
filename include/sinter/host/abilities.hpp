#pragma once

#include "sinter/lower/evaluation.hpp"

namespace sinter::detail {

template <>
struct Abilities<Host> {
  static constexpr bool has_host_memory = true;
  static constexpr bool runs_any_epilogue = true;
  static constexpr bool fuses_products = false;
  static constexpr bool keeps_rows_in_memory = true;
  static constexpr bool skips_plans = true;

  template <class Device = Host>
  static CopyCompactly<Device> compact_copier() {
    return &copy_compactly<Device>;
  }
};

}  // namespace sinter::detail
