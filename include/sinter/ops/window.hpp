#pragma once

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/shape.hpp"

// What convolution and pooling share: sizes for each axis of an image, and where a sliding window's taps fall.

namespace sinter {

/// A kernel size, stride, padding or dilation: one number for all axes, or in 2-d `{h, w}`.
template <int Axes>
struct WindowSize {
  template <std::integral I>
  constexpr WindowSize(I size) {  // NOLINT(google-explicit-constructor)
    for (Index& value : values) value = detail::to_index(size);
  }
  constexpr WindowSize(detail::Extent height, detail::Extent width)
    requires(Axes == 2)
      : values{height.value, width.value} {}

  constexpr Index operator[](int axis) const { return values[axis]; }
  /// For the library.
  constexpr detail::Dims dims() const { return {values, Axes}; }

  /// For the library.
  Index values[Axes] = {};
};

namespace detail {

/// A window that slides along one axis. The default one leaves the axis as it is.
struct Window {
  /// The number of its taps.
  Index size = 1;
  Index stride = 1;
  /// The cells before the axis. Those after it follow from the number of windows.
  Index padding = 0;
  Index dilation = 1;

  /// The cells from its first tap to its last.
  SINTER_FN Index span() const { return (size - 1) * dilation + 1; }
  /// The cell under a tap of a window. Outside [0, length), that is padding.
  SINTER_FN Index cell(Index window, Index tap) const { return window * stride - padding + tap * dilation; }
  /// How many whole windows fit an axis of this length, which with its padding is at least the span.
  SINTER_FN Index count(Index length, Index padding_after) const {
    return (padding + length + padding_after - span()) / stride + 1;
  }
};

/// The product of two sizes up to this one cannot overflow.
inline constexpr Index largest_window_size = INT32_MAX;

/// Throws unless each size of an option is at least `least`, and at most the limit above.
[[gnu::noinline]] inline void check_window_size(const char* operation, const char* option, Dims sizes, Index least) {
  for (int axis = 0; axis < sizes.rank; ++axis) {
    const Index size = sizes.values[axis];
    if (size >= least && size <= largest_window_size) continue;
    fail<ValueError>({operation, ": the ", option, size < least ? " must be at least " : " must be at most ",
                      size < least ? least : largest_window_size, ", not ",
                      sizes.rank == 1 ? Phrase(size) : Phrase(sizes)});
  }
}

}  // namespace detail
}  // namespace sinter
