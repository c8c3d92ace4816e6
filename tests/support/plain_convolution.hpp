#pragma once

// Convolutions as plain loops in double, and random ones to try.

#include <array>

#include "support/trials.hpp"

namespace sinter::test {

/// The sizes of a convolution in 2-d. `x` is on the side of the larger image, even where it is transposed.
struct ConvolutionCase {
  using Pair = std::array<Index, 2>;

  Index batch = 1;
  Index groups = 1;
  /// Of one group.
  Index x_channels = 1;
  Index y_channels = 1;
  Pair x_size{1, 1};
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};

  Index span(std::size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  Index y_size(std::size_t axis) const { return (x_size[axis] + 2 * padding[axis] - span(axis)) / stride[axis] + 1; }
  Index left_over(std::size_t axis) const { return (x_size[axis] + 2 * padding[axis] - span(axis)) % stride[axis]; }

  Sizes x_shape() const { return {batch, groups * x_channels, x_size[0], x_size[1]}; }
  Sizes w_shape() const { return {groups * y_channels, x_channels, kernel[0], kernel[1]}; }
  Sizes y_shape() const { return {batch, groups * y_channels, y_size(0), y_size(1)}; }
  Index terms() const {
    return batch * groups * y_channels * x_channels * kernel[0] * kernel[1] * y_size(0) * y_size(1);
  }

  ConvOptions<2> options() const {
    return {{stride[0], stride[1]}, {padding[0], padding[1]}, {dilation[0], dilation[1]}, groups};
  }
  /// Those that take y's shape back to x's.
  ConvTransposeOptions<2> transposed_options() const {
    return {options().stride, {padding[0], padding[1]}, {left_over(0), left_over(1)}, options().dilation, groups};
  }

  std::string description() const {
    const auto pair = [](const Pair& sizes) { return detail::Dims{sizes.data(), 2}; };
    return detail::text({"batch ", batch, ", ", groups, " groups of ", x_channels, " to ", y_channels, ", image ",
                         pair(x_size), ", kernel ", pair(kernel), ", stride ", pair(stride), ", padding ",
                         pair(padding), ", dilation ", pair(dilation)});
  }

  /// Calls `visit(x, w, y)` with the row-major positions of the three elements of each term.
  template <class Visit>
  void for_each_term(Visit visit) const {
    const Pair outputs{y_size(0), y_size(1)};
    for (Index y_plane = 0; y_plane < batch * groups * y_channels; ++y_plane) {
      const Index k = y_plane % (groups * y_channels);
      for (Index c = 0; c < x_channels; ++c) {
        const Index x_plane = y_plane / y_channels * x_channels + c;
        for (Index tap = 0; tap < kernel[0] * kernel[1]; ++tap) {
          const Index w = (k * x_channels + c) * kernel[0] * kernel[1] + tap;
          const Pair start{tap / kernel[1] * dilation[0] - padding[0], tap % kernel[1] * dilation[1] - padding[1]};
          const auto [height, width] = x_size;
          const auto [row_stride, column_stride] = stride;
          const auto [rows, columns] = outputs;
          for (Index p = 0, row = start[0]; p < rows; ++p, row += row_stride) {
            for (Index q = 0, column = start[1]; q < columns; ++q, column += column_stride) {
              if (row < 0 || row >= height || column < 0 || column >= width) continue;
              visit((x_plane * height + row) * width + column, w, (y_plane * rows + p) * columns + q);
            }
          }
        }
      }
    }
  }
};

/// Row-major elements for the three parts of a convolution.
struct ConvolutionParts {
  Values x, w, y;
};

/// Each part as the product of the two others that are given: y is the convolution, and x and w are its gradients.
inline ConvolutionParts plain_products(const ConvolutionCase& sizes, const ConvolutionParts& given) {
  ConvolutionParts sums{Values(given.x.size()), Values(given.w.size()), Values(given.y.size())};
  const double* const from[] = {given.x.data(), given.w.data(), given.y.data()};
  double* const to[] = {sums.x.data(), sums.w.data(), sums.y.data()};
  sizes.for_each_term([&](Index x, Index w, Index y) {
    to[0][x] += from[1][w] * from[2][y];
    to[1][w] += from[0][x] * from[2][y];
    to[2][y] += from[0][x] * from[1][w];
  });
  return sums;
}

/// A convolution of at most `most_terms`. Those that networks use, and for which there are kernels, come often.
inline ConvolutionCase random_convolution(Dice& dice, Index most_terms, bool is_1d = false) {
  const auto one_of = [&](std::initializer_list<Index> sizes) { return sizes.begin()[dice.below(std::ssize(sizes))]; };
  const Index kind = dice.below(6);
  const bool is_depthwise = kind == 0;
  const bool is_pointwise = kind == 1;
  const bool is_3_by_3 = kind == 2;
  for (;;) {
    ConvolutionCase drawn{.batch = dice.one_in(25) ? 0 : one_of({1, 1, 2, 3, 5})};
    drawn.groups = is_depthwise ? one_of({2, 7, 16, 33}) : one_of({1, 1, 1, 2, 3});
    const auto channels = [&] { return is_3_by_3 ? one_of({16, 17, 24, 35}) : one_of({1, 2, 3, 4, 7, 8, 13, 32, 70}); };
    drawn.x_channels = is_depthwise ? 1 : channels();
    drawn.y_channels = is_depthwise ? one_of({1, 1, 2}) : channels();
    bool fits = true;
    for (std::size_t axis = is_1d ? 1 : 0; axis < 2; ++axis) {
      drawn.x_size[axis] = is_1d ? one_of({1, 5, 17, 64, 131, 700, 5000}) : one_of({1, 2, 4, 6, 7, 9, 14, 19, 33, 70});
      drawn.kernel[axis] = is_pointwise ? 1 : is_3_by_3 ? 3 : one_of({1, 2, 3, 3, 4, 5, 7});
      drawn.stride[axis] = is_3_by_3 ? 1 : one_of({1, 1, 1, 2, 2, 3, 5});
      drawn.padding[axis] = is_pointwise && !dice.one_in(6) ? 0 : one_of({0, 1, 1, 2, 3, 8});
      drawn.dilation[axis] = is_3_by_3 ? 1 : one_of({1, 1, 1, 2, 3, 6});
      fits = fits && drawn.span(axis) <= drawn.x_size[axis] + 2 * drawn.padding[axis];
    }
    const Index cells = drawn.batch * drawn.groups * drawn.x_channels * drawn.x_size[0] * drawn.x_size[1];
    if (fits && drawn.terms() <= most_terms && cells <= most_terms / 8) return drawn;
  }
}

/// An input of any layout, whose elements are sixteenths up to 1.
template <class T>
Input<T, 4> convolution_input(Trial& t, const Sizes& shape) {
  return t.drawn_from<T>({-16, 33, 1.0 / 16}, shape[0], shape[1], shape[2], shape[3]);
}

template <class T, int Rank>
Values elements_of(const Input<T, Rank>& input) {
  Values elements;
  for (const Index position : input.layout.positions()) elements.push_back(input.memory->cells.at(position));
  return elements;
}

}  // namespace sinter::test
