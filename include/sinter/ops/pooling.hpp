#pragma once

#include <cstdint>
#include <utility>

#include "sinter/ops/reducers.hpp"
#include "sinter/ops/window.hpp"

// Pooling folds a rectangle of each plane into each result. stages/pooling.hpp has its lowering, and
// autograd/pooling_rules.hpp its gradients, which are poolings too.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct CellRange {
  Index begin;
  Index end;
};

/// The windows along one axis, regular or adaptive. With its padding, window i goes from cell
/// (i * step + first) / divisor to before cell (i * step + last) / divisor. The default is one window over one cell.
struct PoolAxis {
  /// The part of a window that is not padding. It may be empty only in a `transposed` axis.
  SINTER_FN CellRange cells(Index window) const { return within(window, 0); }

  /// What an average divides by.
  SINTER_FN Index counted_cells(Index window) const {
    const CellRange range = within(window, counted_padding);
    return range.end - range.begin;
  }

  /// At least the cells of any window.
  Index widest() const { return (last - first + divisor - 1) / divisor; }

  /// For each cell, the windows that hold it.
  PoolAxis transposed() const {
    const Index shift = divisor + step - 1;
    return {count, length, divisor, shift - last, shift - first, step};
  }

  SINTER_FN CellRange within(Index window, Index margin) const {
    return {bound(window * step + first, margin), bound(window * step + last, margin)};
  }
  SINTER_FN Index bound(Index numerator, Index margin) const {
    const Index cell = divisor > 1 ? numerator / divisor : numerator;
    return cell < -margin ? -margin : cell > length + margin ? length + margin : cell;
  }

  /// Of the cells, and of the windows.
  Index length = 1;
  Index count = 1;
  Index step = 1;
  Index first = 0;
  Index last = 1;
  Index divisor = 1;
  Index counted_padding = 0;
};

/// A sequence is pooled as a plane of one column.
struct PoolWindows {
  PoolWindows transposed() const { return {rows.transposed(), columns.transposed()}; }

  PoolAxis rows;
  PoolAxis columns;
};

/// The row-major positions, in their planes, of a value that is folded and of its result.
struct Tap {
  std::int32_t from;
  std::int32_t to;
};

/// Adds a value of a window to a state. A reducer that `takes_taps` is told where they are; one thread gives it the
/// taps of a window in rising order.
template <class Reducer, class State, class T>
SINTER_FN State add_tap(State state, T value, [[maybe_unused]] Tap tap) {
  if constexpr (requires { Reducer::takes_taps; }) {
    return Reducer::add(state, value, tap);
  } else {
    return Reducer::add(state, value);
  }
}

/// Folds windows of the last Axes axes. The reducer is finished with their counted cells.
template <class Reducer, int Axes>
struct Pooling {
  using reducer = Reducer;
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = Reducer::name;
  static constexpr bool takes_map_after = true;
  PoolWindows windows;
};

/// A stride that is the kernel's size unless it is given.
template <int Axes>
struct PoolStride {
  PoolStride() = default;
  template <std::convertible_to<WindowSize<Axes>> Size>
  PoolStride(Size size) : given(size), is_given(true) {}  // NOLINT(google-explicit-constructor)
  PoolStride(Extent height, Extent width)
    requires(Axes == 2)
      : given(height, width), is_given(true) {}

  WindowSize<Axes> or_else(WindowSize<Axes> kernel) const { return is_given ? given : kernel; }

  WindowSize<Axes> given = 1;
  bool is_given = false;
};

template <int Axes>
struct MaxPoolOptions {
  PoolStride<Axes> stride = {};
  WindowSize<Axes> padding = 0;
  bool ceil_mode = false;
};

template <int Axes>
struct AvgPoolOptions {
  PoolStride<Axes> stride = {};
  WindowSize<Axes> padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

/// Throws for options that suit no input.
template <int Axes, class Options>
void check_pool_options(const char* operation, WindowSize<Axes> kernel, const Options& options) {
  check_window_size(operation, "kernel", kernel.dims(), 1);
  check_window_size(operation, "stride", options.stride.or_else(kernel).dims(), 1);
  check_window_size(operation, "padding", options.padding.dims(), 0);
  for (int axis = 0; axis < Axes; ++axis) {
    if (2 * options.padding[axis] <= kernel[axis]) continue;
    fail<ValueError>(
        {operation, ": the padding may be at most half the kernel: ", options.padding.dims(), " for ", kernel.dims()});
  }
}

/// Throws unless a Tap can hold the positions of a plane of this shape, which begins with the batch and the channels.
[[gnu::noinline]] inline void check_plane(const char* operation, Dims shape, Index fewest_cells) {
  const Index cells = static_cast<Index>(checked_bytes(operation, {shape.values + 2, shape.rank - 2}, 1));
  if (cells >= fewest_cells && cells <= INT32_MAX) return;
  fail<ShapeError>({operation, ": each channel must have from 1 to ", INT32_MAX, " elements: ", shape});
}

/// The windows along an axis. Their count is 0 where none fits.
inline PoolAxis sliding_axis(Index length, Window window, bool ceil_mode, bool counts_padding) {
  const Index overhang = ceil_mode ? window.stride - 1 : 0;
  const bool fits = length + 2 * window.padding + overhang >= window.size;
  Index count = fits ? window.count(length, window.padding + overhang) : 0;
  if (fits && window.cell(count - 1, 0) >= length) --count;  // The last window must not start in the padding.
  return {.length = length,
          .count = count,
          .step = window.stride,
          .first = -window.padding,
          .last = window.size - window.padding,
          .counted_padding = counts_padding ? window.padding : 0};
}

template <int Axes, class Options>
[[gnu::noinline]] PoolWindows sliding_windows(const char* operation, Dims x, WindowSize<Axes> kernel,
                                              const Options& options, bool counts_padding) {
  check_pool_options(operation, kernel, options);
  check_plane(operation, x, 1);
  PoolAxis axes[2];
  for (int axis = 0; axis < Axes; ++axis) {
    const Window window{kernel[axis], options.stride.or_else(kernel)[axis], options.padding[axis]};
    axes[axis] = sliding_axis(x.values[2 + axis], window, options.ceil_mode, counts_padding);
    if (axes[axis].count > 0) continue;
    fail<ShapeError>({operation, ": the kernel ", kernel.dims(), " is larger than the input ", x, " with padding ",
                      options.padding.dims()});
  }
  return {axes[0], axes[1]};
}

[[gnu::noinline]] inline PoolWindows adaptive_windows(const char* operation, Dims x, WindowSize<2> size) {
  check_window_size(operation, "size", size.dims(), 0);
  check_plane(operation, x, 1);
  const auto along = [](Index length, Index count) {
    return PoolAxis{.length = length, .count = count, .step = length, .last = length + count - 1, .divisor = count};
  };
  return {along(x.values[2], size[0]), along(x.values[3], size[1])};
}

/// The sizes of an input to pooling, once its type is known to suit.
template <int Axes, class X>
Dims pooled_dims(const X& x) {
  require_real<ValueOf<X>>();
  static_assert(Axes != 1 || rank_of<X> == 3,
                "sinter: 1-d pooling takes [batch, channels, length]; add axes with unsqueeze");
  static_assert(Axes != 2 || rank_of<X> == 4,
                "sinter: 2-d pooling takes [batch, channels, height, width]; add axes with unsqueeze");
  return x.shape().dims();
}

template <template <class> class Reducer, int Axes, class X>
auto pooled(const char* operation, const PoolWindows& windows, X&& x) {
  auto shape = x.shape();
  if constexpr (rank_of<X> == Axes + 2) {
    shape.values[2] = windows.rows.count;
    if constexpr (Axes == 2) shape.values[3] = windows.columns.count;
  }
  check_plane(operation, shape.dims(), 0);
  using T = ValueOf<X>;
  return make_node<T>(operation, Pooling<Reducer<Computed<T>>, Axes>{windows}, shape, std::forward<X>(x));
}

template <int Axes, class X>
auto max_pool(const char* operation, X&& x, WindowSize<Axes> kernel, const MaxPoolOptions<Axes>& options) {
  const PoolWindows windows = sliding_windows(operation, pooled_dims<Axes>(x), kernel, options, false);
  return pooled<Max, Axes>(operation, windows, std::forward<X>(x));
}

template <int Axes, class X>
auto avg_pool(const char* operation, X&& x, WindowSize<Axes> kernel, const AvgPoolOptions<Axes>& options) {
  const PoolWindows windows =
      sliding_windows(operation, pooled_dims<Axes>(x), kernel, options, options.count_include_pad);
  return pooled<Mean, Axes>(operation, windows, std::forward<X>(x));
}

}  // namespace detail

/// The largest element of each window of [batch, channels, length], or NaN if it holds one. Padding never wins.
template <detail::TensorLike X>
auto max_pool1d(X&& x, WindowSize<1> kernel, detail::MaxPoolOptions<1> options = {}) {
  return detail::max_pool("max_pool1d", std::forward<X>(x), kernel, options);
}

/// The same of [batch, channels, height, width].
template <detail::TensorLike X>
auto max_pool2d(X&& x, WindowSize<2> kernel, detail::MaxPoolOptions<2> options = {}) {
  return detail::max_pool("max_pool2d", std::forward<X>(x), kernel, options);
}

/// The mean of each window of [batch, channels, length].
template <detail::TensorLike X>
auto avg_pool1d(X&& x, WindowSize<1> kernel, detail::AvgPoolOptions<1> options = {}) {
  return detail::avg_pool("avg_pool1d", std::forward<X>(x), kernel, options);
}

/// The same of [batch, channels, height, width].
template <detail::TensorLike X>
auto avg_pool2d(X&& x, WindowSize<2> kernel, detail::AvgPoolOptions<2> options = {}) {
  return detail::avg_pool("avg_pool2d", std::forward<X>(x), kernel, options);
}

/// Planes of this size. Along an axis of length n, mean i of m covers floor(i * n / m) to before ceil((i + 1) * n / m).
template <detail::TensorLike X>
auto adaptive_avg_pool2d(X&& x, WindowSize<2> size) {
  const char* const operation = "adaptive_avg_pool2d";
  const detail::PoolWindows windows = detail::adaptive_windows(operation, detail::pooled_dims<2>(x), size);
  return detail::pooled<detail::Mean, 2>(operation, windows, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
