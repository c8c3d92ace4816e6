#pragma once

#include "sinter/ops/convolution.hpp"

// For layers that have a value for each channel of [batch, channels, ...].

namespace sinter::detail {

[[gnu::noinline]] inline void check_input_channels(const char* module, Dims x, Index channels) {
  if (x.values[1] != channels)
    fail<ShapeError>({module, ": axis 1 of the input must be its ", channels, " channels: ", x});
}

/// A view of those values that broadcasts to an input of this rank.
template <int Rank, class X>
auto per_channel(const X& values) {
  if constexpr (Rank > 2) {
    return for_each_channel<Rank - 2>(values);
  } else {
    return values;
  }
}

}  // namespace sinter::detail
