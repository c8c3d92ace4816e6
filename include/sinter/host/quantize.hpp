#pragma once

#include "sinter/host/runtime.hpp"
#include "sinter/stages/quantize.hpp"

namespace sinter::detail {

template <>
struct ScaleCheck<Host> {
  template <class Scale>
  static void run(const Tensor<Scale, 2, Host>& scales) {
    host::submit([first = scales.address(), count = scales.numel(), groups = scales.shape().values[1]] {
      for (Index i = 0; i < count; ++i) {
        if (!math::isfinite(first[i])) fail_on_weights(weight_not_finite, i / groups);
      }
    });
  }
};

}  // namespace sinter::detail
