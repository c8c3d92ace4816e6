#pragma once

#include "sinter/ops/multinomial.hpp"

namespace sinter::detail {

template <>
struct DrawCheck<Host> {
  template <class Draws>
  static void run(const Draws& draws) {
    for (Index row = 0; row < draws.numel(); ++row) {
      if (draws.data()[row] < 0) fail_on_weights(draws.data()[row], row);
    }
  }
};

}  // namespace sinter::detail
