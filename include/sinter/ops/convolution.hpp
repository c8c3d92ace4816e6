#pragma once

#include "sinter/ops/arithmetic.hpp"
#include "sinter/ops/convolution_problem.hpp"
#include "sinter/ops/views.hpp"
#include "sinter/ops/window.hpp"

namespace sinter {
namespace detail {

struct SamePadding {};

/// The padding of a convolution: a size, or `same_padding`.
template <int Axes>
struct ConvolutionPadding : WindowSize<Axes> {
  using WindowSize<Axes>::WindowSize;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr ConvolutionPadding(const WindowSize<Axes>& sizes) : WindowSize<Axes>(sizes) {}
  constexpr ConvolutionPadding(SamePadding /*same*/) : WindowSize<Axes>(0), is_same(true) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_same = false;
};

}  // namespace detail

/// Pads so that the result is as large as the input. An odd cell goes after the input.
inline constexpr detail::SamePadding same_padding{};

template <int Axes>
struct ConvOptions {
  WindowSize<Axes> stride = 1;
  detail::ConvolutionPadding<Axes> padding = 0;
  WindowSize<Axes> dilation = 1;
  Index groups = 1;
};

template <int Axes>
struct ConvTransposeOptions {
  WindowSize<Axes> stride = 1;
  WindowSize<Axes> padding = 0;
  WindowSize<Axes> output_padding = 0;
  WindowSize<Axes> dilation = 1;
  Index groups = 1;
};

namespace detail {

/// Its operands are the two other parts, in the order of ConvolutionPart. stages/convolution.hpp has the lowering.
template <ConvolutionPart Result>
struct Convolution {
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = Result == ConvolutionPart::output  ? "convolution"
                                      : Result == ConvolutionPart::input ? "transposed convolution"
                                                                         : "convolution for the weight";
  static constexpr bool takes_map_after = true;
  static constexpr bool rounds_operands = true;
  static constexpr bool reads_operands_from_memory = true;

  ConvolutionProblem problem;
};

template <int Axes>
ConvolutionRequest request_of(const ConvOptions<Axes>& options, Dims x, Dims weight) {
  return {Axes == 1 ? "conv1d" : "conv2d",
          x,
          weight,
          options.stride.dims(),
          options.padding.dims(),
          {nullptr, 0},
          options.dilation.dims(),
          options.groups,
          options.padding.is_same};
}

template <int Axes>
ConvolutionRequest request_of(const ConvTransposeOptions<Axes>& options, Dims x, Dims weight) {
  return {Axes == 1 ? "conv_transpose1d" : "conv_transpose2d",
          x,
          weight,
          options.stride.dims(),
          options.padding.dims(),
          options.output_padding.dims(),
          options.dilation.dims(),
          options.groups,
          false};
}

template <int Axes, template <int> class Options, class X, class W>
auto convolve(const Options<Axes>& options, X&& x, W&& w) {
  using T = ValueOf<X>;
  require_real<T>();
  require_same_element<X, W>();
  static_assert(rank_of<X> == Axes + 2,
                "sinter: the input of a convolution is [batch, channels, length] in 1-d and [batch, channels, height, "
                "width] in 2-d; add a batch axis with unsqueeze<0>");
  static_assert(rank_of<W> == Axes + 2,
                "sinter: the weight of a convolution has two axes of channels, and then the kernel's; add axes with "
                "unsqueeze");
  const ConvolutionRequest request = request_of(options, x.shape().dims(), w.shape().dims());
  Shape<Axes + 2> shape;
  const ConvolutionProblem problem = request.problem(shape.values);
  if constexpr (std::same_as<Options<Axes>, ConvOptions<Axes>>) {
    return make_node<T>(request.name, Convolution<ConvolutionPart::output>{problem}, shape, std::forward<X>(x),
                        std::forward<W>(w));
  } else {
    return make_node<T>(request.name, Convolution<ConvolutionPart::input>{problem}, shape, std::forward<W>(w),
                        std::forward<X>(x));
  }
}

/// A vector with an entry for each channel, with axes of size 1 after that.
template <int Axes, class X>
auto for_each_channel(X&& x) {
  constexpr AxisMap map = axis_map([](int axis) { return axis == 0 ? 0 : AxisMap::new_axis; });
  return rearranged<1 + Axes>(std::forward<X>(x), map);
}

template <int Axes, template <int> class Options, class X, class W, class B>
auto convolve(const Options<Axes>& options, X&& x, W&& w, B&& b) {
  static_assert(rank_of<B> == 1, "sinter: the bias of a convolution is [out]; add any other with +");
  auto product = convolve(options, std::forward<X>(x), std::forward<W>(w));
  if (b.shape().values[0] != product.shape().values[1]) {
    fail<ShapeError>({request_of(options, {}, {}).name, ": the bias must have an entry for each of the ",
                      product.shape().values[1], " output channels, but is ", b.shape().dims()});
  }
  return std::move(product) + for_each_channel<Axes>(std::forward<B>(b));
}

}  // namespace detail

/// Slides w of [out, in / groups, kernel] over x of [batch, in, length]. As in PyTorch, the kernel is not flipped.
template <detail::TensorLike X, detail::TensorLike W>
auto conv1d(X&& x, W&& w, const ConvOptions<1>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w));
}
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto conv1d(X&& x, W&& w, B&& b, const ConvOptions<1>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w), std::forward<B>(b));
}

/// The same for x of [batch, in, height, width].
template <detail::TensorLike X, detail::TensorLike W>
auto conv2d(X&& x, W&& w, const ConvOptions<2>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w));
}
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto conv2d(X&& x, W&& w, B&& b, const ConvOptions<2>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w), std::forward<B>(b));
}

/// Spreads each cell of x of [batch, in, length] over a window of the result, by w of [in, out / groups, kernel].
template <detail::TensorLike X, detail::TensorLike W>
auto conv_transpose1d(X&& x, W&& w, const ConvTransposeOptions<1>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w));
}
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto conv_transpose1d(X&& x, W&& w, B&& b, const ConvTransposeOptions<1>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w), std::forward<B>(b));
}

/// The same for x of [batch, in, height, width].
template <detail::TensorLike X, detail::TensorLike W>
auto conv_transpose2d(X&& x, W&& w, const ConvTransposeOptions<2>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w));
}
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto conv_transpose2d(X&& x, W&& w, B&& b, const ConvTransposeOptions<2>& options = {}) {
  return detail::convolve(options, std::forward<X>(x), std::forward<W>(w), std::forward<B>(b));
}

}  // namespace sinter
