#pragma once

#include "sinter/ops/views.hpp"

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
    constexpr AxisMap trailing_axes = axis_map([](int axis) { return axis == 0 ? 0 : AxisMap::new_axis; });
    return rearranged<Rank - 1>(values, trailing_axes);
  } else {
    return values;
  }
}

}  // namespace sinter::detail
