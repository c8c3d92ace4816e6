#pragma once

#include "sinter/host/recording.hpp"
#include "sinter/ops/multinomial.hpp"

namespace sinter::detail {

template <>
struct DrawCheck<Host> {
  template <class Draws>
  static void run(const Draws& draws) {
    host::submit([first = draws.address(), rows = draws.numel()] {
      for (Index row = 0; row < rows; ++row) {
        if (first[row] < 0) fail_on_weights(first[row], row);
      }
    });
  }
};

}  // namespace sinter::detail
