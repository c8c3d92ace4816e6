#pragma once

// `std::cout << x`, which gives what NumPy's print gives with its default options.

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/core/tensor.hpp"
#include "sinter/io/print_cells.hpp"

namespace sinter {
namespace detail {
namespace printing {

/// These are NumPy's default `linewidth` and `threshold`. A tensor with more elements is printed as a summary.
inline constexpr Index line_width = 75;
inline constexpr Index most_elements = 1000;
/// How many entries a summary keeps at each end of an axis.
inline constexpr Index edge_items = 3;

inline bool is_summarised(Dims shape, int axis) {
  return shape.values[axis] > 2 * edge_items && element_count(shape) > most_elements;
}
inline Index shown_size(Dims shape, int axis) {
  return is_summarised(shape, axis) ? 2 * edge_items : shape.values[axis];
}

inline Index shown_count(Dims shape) {
  Index count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shown_size(shape, axis);
  return count;
}

/// Returns the row-major position in the whole tensor of the element that is shown at `position`.
inline Index whole_position(Dims shape, Index position) {
  Index whole = 0;
  Index stride = 1;
  for (int axis = shape.rank - 1; axis >= 0; --axis) {
    const Index shown = shown_size(shape, axis);
    const Index index = position % shown;
    whole += (index < edge_items ? index : index + shape.values[axis] - shown) * stride;
    position /= shown;
    stride *= shape.values[axis];
  }
  return whole;
}

/// Lays out formatted elements of equal width in nested brackets, and breaks the lines.
class BracketLayout {
 public:
  BracketLayout(Dims shape, std::string_view cells)
      : shape_(shape), cells_(cells), width_(length(cells) / shown_count(shape)) {
    add_block(0);
  }

  const std::string& contents() const { return contents_; }

 private:
  void add_block(int axis) {
    const bool is_row = axis == shape_.rank - 1;
    contents_ += '[';
    for (Index index = 0; index < shown_size(shape_, axis); ++index) {
      if (index == edge_items && is_summarised(shape_, axis)) {
        separate(axis, length("..."));
        contents_ += "...";
      }
      if (index > 0) separate(axis, width_);
      if (is_row) {
        contents_ += cells_.substr(0, width_);
        cells_.remove_prefix(width_);
      } else {
        add_block(axis + 1);
      }
    }
    contents_ += ']';
  }

  /// A row breaks where the next word would leave no room for all the closing brackets.
  void separate(int axis, Index next_word) {
    const int axes_below = shape_.rank - 1 - axis;
    const auto column = static_cast<Index>(contents_.size() - (contents_.rfind('\n') + 1));
    if (axes_below == 0 && column + 1 + next_word + shape_.rank <= line_width) {
      contents_ += ' ';
      return;
    }
    contents_.erase(contents_.find_last_not_of(' ') + 1);
    contents_ += filler(larger(axes_below, 1), '\n') + filler(axis + 1);
  }

  Dims shape_;
  std::string_view cells_;
  Index width_;
  std::string contents_;
};

/// Formats a tensor of this shape. `shown` holds the elements that a summary keeps, in row-major order.
template <class T, class Wide>
std::string format(Dims shape, const std::vector<Wide>& shown) {
  const auto count = static_cast<Index>(shown.size());
  if (count == 0) return "[]";
  if constexpr (Real<T>) {
    if (shape.rank == 0) return real_scalar(shown[0], real_type<T>);
    return BracketLayout(shape, real_cells(shown.data(), count, real_type<T>)).contents();
  } else if constexpr (Integer<T>) {
    return shape.rank == 0 ? text({shown[0]}) : BracketLayout(shape, integer_cells(shown.data(), count)).contents();
  } else {
    static_assert(std::same_as<T, bool>, "sinter: this element type cannot be printed; cast it first");
    if (shape.rank == 0) return shown[0] != 0 ? "True" : "False";
    return BracketLayout(shape, bool_cells(shown.data(), count)).contents();
  }
}

/// A view of just the elements that are shown. Each axis becomes two: which end, and where in that end.
template <class T, int Rank, class Device>
Tensor<T, 2 * Rank, Device> corners(const Tensor<T, Rank, Device>& x) {
  Shape<2 * Rank> shape;
  Shape<2 * Rank> strides;
  for (int axis = 0; axis < Rank; ++axis) {
    const Index size = x.shape().values[axis];
    const Index stride = x.strides().values[axis];
    const bool summarised = is_summarised(x.shape().dims(), axis);
    shape.values[2 * axis] = summarised ? 2 : 1;
    strides.values[2 * axis] = (summarised ? size - edge_items : size) * stride;
    shape.values[2 * axis + 1] = summarised ? edge_items : size;
    strides.values[2 * axis + 1] = stride;
  }
  return {x.storage(), x.address(), shape, strides, x.device()};
}

template <class X>
std::string printed(const X& x) {
  using Wide = std::conditional_t<Real<ValueOf<X>>, double, Index>;
  const Shape<rank_of<X>> shape = x.shape();
  std::vector<Wide> shown(shown_count(shape.dims()));
  if constexpr (is_tensor<X> && 2 * rank_of<X> <= max_rank) {
    const auto fetched = corners(x).to_vector();
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number
    for (std::size_t i = 0; i < shown.size(); ++i) shown[i] = static_cast<Wide>(fetched[i]);
  } else {
    const auto all = x.to_vector();
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number
    for (std::size_t i = 0; i < shown.size(); ++i) shown[i] = static_cast<Wide>(all[whole_position(shape.dims(), i)]);
  }
  return format<ValueOf<X>>(shape.dims(), shown);
}

}  // namespace printing

/// Prints a tensor or an expression as NumPy would. Waits for the device.
template <class Traits, TensorLike X>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const X& x) {
  return out << printing::printed(x).c_str();
}

}  // namespace detail

using detail::operator<<;

}  // namespace sinter
