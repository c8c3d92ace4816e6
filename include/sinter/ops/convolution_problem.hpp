#pragma once

#include "sinter/ops/window.hpp"

// The shapes of a convolution, and their checks.

namespace sinter::detail {

/// A convolution ties three tensors together, and each of them is a product of the other two. The product that gives
/// the input is both a gradient and the transposed convolution.
enum class ConvolutionPart { input, weight, output };

/// The first or the second of the parts whose product is `result`.
constexpr ConvolutionPart factor_of(ConvolutionPart result, int factor) {
  return static_cast<ConvolutionPart>(factor < static_cast<int>(result) ? factor : factor + 1);
}

/// All that a convolution is but for its tensors, in 2-d. One in 1-d has a height of 1.
///
///   input   [batch, groups * input_channels, input_size[0], input_size[1]]
///   weight  [groups * output_channels, input_channels, windows[0].size, windows[1].size]
///   output  [batch, groups * output_channels, output_size[0], output_size[1]]
///
/// In each group, there is one term for each n, k, c, p, q, r and s whose cells lie inside the input. It ties together
/// output[n, k, p, q], weight[k, c, r, s] and input[n, c, windows[0].cell(p, r), windows[1].cell(q, s)].
/// No formula links the two sizes: the windows may leave cells of the input out, or lie wholly in its padding.
struct ConvolutionProblem {
  Index batch = 0;
  Index groups = 1;
  /// Of one group.
  Index input_channels = 0;
  Index output_channels = 0;
  Index input_size[2] = {1, 1};
  Index output_size[2] = {1, 1};
  Window windows[2] = {};
  /// 1 or 2: how many axes the user's tensors have after their channels.
  Index spatial_axes = 2;

  SINTER_FN Index taps() const { return windows[0].size * windows[1].size; }
  SINTER_FN Index input_cells() const { return input_size[0] * input_size[1]; }
  SINTER_FN Index output_cells() const { return output_size[0] * output_size[1]; }
};

/// What a user has asked for, with the number of axes erased. There is an output padding only where it is transposed.
struct ConvolutionRequest {
  const char* name;
  Dims x, weight, stride, padding, output_padding, dilation;
  Index groups;
  bool pads_same;

  bool is_transposed() const { return output_padding.rank > 0; }

  /// Checks all but the shapes.
  [[gnu::noinline]] void check_options() const {
    check_window_size(name, "stride", stride, 1);
    check_window_size(name, "padding", padding, 0);
    check_window_size(name, "output padding", output_padding, 0);
    check_window_size(name, "dilation", dilation, 1);
    check_window_size(name, "number of groups", {&groups, 1}, 1);
    for (int axis = 0; axis < stride.rank; ++axis) {
      if (pads_same && stride.values[axis] != 1) {
        fail<ValueError>({name, ": same_padding needs a stride of 1, not ", stride, ". Give the padding as a size"});
      }
      if (is_transposed() && output_padding.values[axis] >= stride.values[axis] &&
          output_padding.values[axis] >= dilation.values[axis]) {
        fail<ValueError>({name, ": the output padding must be less than the stride or the dilation: output padding ",
                          output_padding, ", stride ", stride, ", dilation ", dilation});
      }
    }
  }

  /// Checks everything, and writes the shape of the result.
  [[gnu::noinline]] ConvolutionProblem problem(Index* result) const {
    check_options();
    check_channels();
    ConvolutionProblem found{x.values[0], groups, weight.values[1], weight.values[0] / groups};
    found.spatial_axes = stride.rank;
    result[0] = found.batch;
    result[1] = groups * (is_transposed() ? found.input_channels : found.output_channels);
    for (int axis = 0, in_2d = 2 - stride.rank; axis < stride.rank; ++axis, ++in_2d) {
      const Index length = x.values[2 + axis];
      const Window window = found.windows[in_2d] = window_along(axis);
      result[2 + axis] = is_transposed() ? spread_length(window, axis) : count_windows(window, length);
      found.input_size[in_2d] = is_transposed() ? result[2 + axis] : length;
      found.output_size[in_2d] = is_transposed() ? length : result[2 + axis];
    }
    checked_bytes(name, {result, x.rank}, sizeof(double));
    return found;
  }

 private:
  void check_channels() const {
    if (weight.values[0] % groups != 0) {
      fail<ShapeError>({name, ": the ", weight.values[0], is_transposed() ? " input" : " output",
                        " channels of the weight ", weight, " do not divide into ", groups, " groups"});
    }
    const Index channels = x.values[1];
    if (is_transposed() ? channels == weight.values[0]
                        : channels % groups == 0 && channels / groups == weight.values[1])
      return;
    fail<ShapeError>({name, ": the input's ", channels, " channels do not match the weight, which is ",
                      is_transposed() ? "[in, out / groups, kernel...]" : "[out, in / groups, kernel...]", ": input ",
                      x, ", weight ", weight, ", groups ", groups});
  }

  Window window_along(int axis) const {
    Window window{weight.values[2 + axis], stride.values[axis], padding.values[axis], dilation.values[axis]};
    if (window.size < 1 || window.size > largest_window_size) {
      fail<ShapeError>({name, ": a kernel's sizes must be from 1 to ", largest_window_size, ": weight ", weight});
    }
    if (x.values[2 + axis] < 1 || x.values[2 + axis] > (INT64_MAX / 4) / window.stride) {
      fail<ShapeError>({name, ": the input is ", x.values[2 + axis] < 1 ? "empty" : "too long",
                        " along an axis that the kernel slides on: ", x});
    }
    if (pads_same) window.padding = (window.span() - 1) / 2;
    return window;
  }

  Index count_windows(const Window& window, Index length) const {
    if (pads_same) return length;
    if (window.span() > length + 2 * window.padding) {
      fail<ShapeError>({name, ": the kernel spans ", window.span(), " cells, but the padded input has only ",
                        length + 2 * window.padding, ": input ", x, ", weight ", weight, ", padding ", padding,
                        ", dilation ", dilation});
    }
    return window.count(length, window.padding);
  }

  Index spread_length(const Window& window, int axis) const {
    const Index last_cell = window.cell(x.values[2 + axis] - 1, window.size - 1);
    const Index length = last_cell + 1 - window.padding + output_padding.values[axis];
    if (length < 1) {
      fail<ShapeError>({name, ": the padding ", padding, " leaves a result of size ", length, ": input ", x,
                        ", weight ", weight, ", stride ", stride});
    }
    return length;
  }
};

}  // namespace sinter::detail
