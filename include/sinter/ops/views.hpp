#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sinter/expr/view.hpp"

// A view of a tensor shares its storage. A view of an expression is an expression. flip and unfold always give an
// expression, so that no tensor gets negative or overlapping strides unasked.

namespace sinter {
namespace detail {

/// Python's rule for the bounds of a slice.
constexpr Index clamp_bound(Index bound, Index size) {
  if (bound < 0) return bound < -size ? 0 : bound + size;
  return bound > size ? size : bound;
}

/// The map of a slice along an axis, whose size it sets to the slice's.
[[gnu::noinline]] inline AxisMap slice_axis(int axis, Index& size, Index begin, Index end, Index step) {
  if (step < 1) fail<ValueError>({"slice: the step must be at least 1, not ", step});
  begin = clamp_bound(begin, size);
  end = clamp_bound(end, size);
  size = end > begin ? (end - begin - 1) / step + 1 : 0;
  return {.sliced_axis = axis, .start = size > 0 ? begin : 0, .step = size > 1 ? step : 1};
}

template <int Axis>
inline constexpr AxisMap dropping = axis_map([](int axis) { return axis < Axis ? axis : (axis + 1) % max_rank; });
template <int Axis>
inline constexpr AxisMap inserting = axis_map([](int axis) {
  return axis == Axis ? AxisMap::new_axis : axis < Axis ? axis : axis - 1;
});

/// The rank that is left without one axis. Rank 0 has none to lose, which `checked_axis` reports.
template <class X>
inline constexpr int rank_less_one = rank_of<X> == 0 ? 0 : rank_of<X> - 1;

/// Replaces a size of -1 with the one that fits.
[[gnu::noinline]] inline void infer_size(Dims from, Index* to, int rank) {
  const Dims asked{to, rank};
  const Index count = element_count(from);
  Index known[max_rank] = {};
  int open = -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (to[axis] < -1 || (to[axis] == -1 && open >= 0)) {
      fail<ShapeError>({"reshape: sizes cannot be negative, but for one -1: ", asked});
    }
    if (to[axis] == -1) open = axis;
    known[axis] = to[axis] == -1 ? 1 : to[axis];
  }
  const auto product = static_cast<Index>(checked_bytes("reshape", {known, rank}, 1));
  if (open >= 0 && product == 0) fail<ShapeError>({"reshape: -1 could be any size in ", asked, ". Give the size"});
  if (open >= 0 ? count % product != 0 : count != product) {
    fail<ShapeError>({"reshape: the ", count, " elements of ", from, " do not fill ", asked});
  }
  if (open >= 0) to[open] = count / product;
}

template <int First, int... Rest, class X>
auto flipped(X&& x) {
  static_assert(((First != Rest) && ...), "sinter: an axis is listed twice; list each once");
  const Index length = x.shape().values[First];
  const Flip op{{{.sliced_axis = First, .start = length > 0 ? length - 1 : 0, .step = -1}}};
  auto result = make_node<ValueOf<X>>("flip", op, x.shape(), std::forward<X>(x));
  if constexpr (sizeof...(Rest) == 0) {
    return result;
  } else {
    return flipped<Rest...>(std::move(result));
  }
}

/// The view of the windows along an axis. It writes their shape, which has one axis more than the source.
[[gnu::noinline]] inline Unfold unfold_axis(Dims source, int axis, Index size, Index step, Index* shape) {
  if (step < 1) fail<ValueError>({"unfold: the step must be at least 1, not ", step});
  if (size < 0 || size > source.values[axis])
    fail<ShapeError>({"unfold: a window of ", size, " does not fit axis ", axis, " of ", source});
  for (int a = 0; a < source.rank; ++a) shape[a] = source.values[a];
  shape[axis] = (source.values[axis] - size) / step + 1;
  shape[source.rank] = size;
  checked_bytes("unfold", {shape, source.rank + 1}, 1);
  Unfold op{{{.sliced_axis = axis, .step = shape[axis] > 1 ? step : 1}}};
  op.map.source[source.rank] = static_cast<std::int8_t>(axis);
  return op;
}

/// A reduction that dropped its operand's last axis and nothing else.
template <class X>
concept DropsLastAxis = (X::kind == Kind::reduce) && X::op_type::along_last_axis && !X::op_type::keeps_axes;

}  // namespace detail

/// Elements begin, begin + step, ... before end. As in Python, negative bounds count from the end and both are clamped.
template <int Axis, detail::TensorLike X>
auto slice(X&& x, detail::IndexArgument begin, detail::IndexArgument end, detail::IndexArgument step = 1) {
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  auto shape = x.shape();
  const detail::Remap<detail::Cover::part> op{
      detail::slice_axis(axis, shape.values[axis], begin.value, end.value, step.value)};
  return detail::view(std::forward<X>(x), op, shape);
}

/// The elements from begin on.
template <int Axis, detail::TensorLike X>
auto slice(X&& x, detail::IndexArgument begin) {
  return sinter::slice<Axis>(std::forward<X>(x), begin, INT64_MAX);
}

/// Position i of an axis, without that axis.
template <int Axis, detail::TensorLike X>
auto select(X&& x, detail::IndexArgument i) {
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  detail::Remap<detail::Cover::part> op{detail::dropping<axis>};
  op.map.sliced_axis = axis;
  op.map.start = detail::checked_index("select", i.value, x.shape().values[axis]);
  const auto shape = detail::remapped_shape<detail::rank_less_one<X>>(detail::dropping<axis>, x.shape().values);
  return detail::view(std::forward<X>(x), op, shape);
}

template <int A, int B, detail::TensorLike X>
auto transpose(X&& x) {
  constexpr int a = detail::checked_axis<A, detail::rank_of<X>>();
  constexpr int b = detail::checked_axis<B, detail::rank_of<X>>();
  return detail::rearranged<detail::rank_of<X>>(std::forward<X>(x), detail::swapping<a, b>);
}

/// Axis i of the result is axis Axes[i] of x.
template <int... Axes, detail::TensorLike X>
auto permute(X&& x) {
  constexpr int rank = detail::rank_of<X>;
  static_assert(sizeof...(Axes) == rank && (0 | ... | (1 << detail::checked_axis<Axes, rank>())) == (1 << rank) - 1,
                "sinter: permute takes every axis exactly once, as in permute<2, 0, 1>(x)");
  return detail::rearranged<rank>(std::forward<X>(x), {.source = {detail::checked_axis<Axes, rank>()...}});
}

/// The same elements in row-major order; one size may be -1. A tensor is copied only where no strides can express it.
template <detail::TensorLike X, int Rank>
auto reshape(X&& x, Shape<Rank> shape) {
  detail::infer_size(x.shape().dims(), shape.values, Rank);
  return detail::view(std::forward<X>(x), detail::Reshape{}, shape);
}
template <detail::TensorLike X, std::size_t Rank>
auto reshape(X&& x, const detail::Extent (&shape)[Rank]) {
  return sinter::reshape(std::forward<X>(x), detail::to_shape(shape));
}
template <detail::TensorLike X>
auto reshape(X&& x, detail::NoAxes /*shape*/) {
  return sinter::reshape(std::forward<X>(x), Shape<0>{});
}

/// Adds an axis of size 1, which is axis Axis of the result.
template <int Axis, detail::TensorLike X>
auto unsqueeze(X&& x) {
  using Source = std::remove_cvref_t<X>;
  constexpr int rank = Source::rank + 1;
  constexpr int axis = detail::checked_axis<Axis, rank>();
  if constexpr (axis == rank - 1 && detail::DropsLastAxis<Source>) {
    // This spells keepdims, and should fuse as that does.
    using Op = typename Source::op_type::keeping_axes;
    const auto shape = detail::remapped_shape<rank>(detail::inserting<axis>, x.shape().values);
    auto kept = detail::make_node<detail::ValueOf<X>>("unsqueeze", Op{}, shape, detail::at<0>(x.children));
    return std::conditional_t<detail::Owning<X>, detail::Expression<decltype(kept)>, decltype(kept)>(kept);
  } else {
    return detail::rearranged<rank>(std::forward<X>(x), detail::inserting<axis>);
  }
}

/// Drops an axis of size 1.
template <int Axis, detail::TensorLike X>
auto squeeze(X&& x) {
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  if (x.shape().values[axis] != 1) {
    detail::fail<ShapeError>({"squeeze: axis ", Axis, " of ", x.shape().dims(), " does not have size 1. Use select"});
  }
  return detail::rearranged<detail::rank_less_one<X>>(std::forward<X>(x), detail::dropping<axis>);
}

/// Repeats axes of size 1, and adds leading axes, without copying. The result cannot be written.
template <detail::TensorLike X, int Rank>
auto broadcast_to(X&& x, Shape<Rank> shape) {
  constexpr int added = Rank - detail::rank_of<X>;
  static_assert(added >= 0, "sinter: broadcast_to cannot lower the rank; drop axes with squeeze or a reduction");
  detail::checked_bytes("broadcast_to", shape.dims(), 1);
  if (!detail::broadcasts_to(x.shape().dims(), shape.dims())) {
    detail::fail<ShapeError>({"broadcast_to: only axes of size 1 can grow: ", x.shape().dims(), " to ", shape.dims()});
  }
  detail::Remap<detail::Cover::repeats> op;
  for (int axis = 0; axis < Rank; ++axis) {
    const bool repeated = axis < added || x.shape().values[axis - added] != shape.values[axis];
    op.map.source[axis] = repeated ? detail::AxisMap::new_axis : static_cast<std::int8_t>(axis - added);
  }
  return detail::view(std::forward<X>(x), op, shape);
}
template <detail::TensorLike X, std::size_t Rank>
auto broadcast_to(X&& x, const detail::Extent (&shape)[Rank]) {
  return sinter::broadcast_to(std::forward<X>(x), detail::to_shape(shape));
}

/// Reverses the order along each of these axes.
template <int... Axes, detail::TensorLike X>
auto flip(X&& x) {
  static_assert(sizeof...(Axes) > 0, "sinter: flip needs the axes to reverse, as in flip<0>(x)");
  return detail::flipped<detail::checked_axis<Axes, detail::rank_of<X>>()...>(std::forward<X>(x));
}

/// Windows of `size` elements, `step` apart. The axis then counts the windows, and a new last axis walks along each.
template <int Axis, detail::TensorLike X>
auto unfold(X&& x, detail::IndexArgument size, detail::IndexArgument step) {
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  Shape<detail::rank_of<X> + 1> shape;
  const detail::Unfold op = detail::unfold_axis(x.shape().dims(), axis, size.value, step.value, shape.values);
  return detail::make_node<detail::ValueOf<X>>("unfold", op, shape, std::forward<X>(x));
}

/// Count views along an axis, for `auto [q, k, v] = chunk<-1, 3>(x)`. Each holds ceil(size / Count) while any remain.
template <int Axis, int Count, detail::TensorLike X>
auto chunk(const X& x) {
  static_assert(Count >= 1, "sinter: chunk<Axis, Count> needs a Count of at least 1");
  const Index size = (x.shape().values[detail::checked_axis<Axis, X::rank>()] + Count - 1) / Count;
  return [&]<int... I>(detail::Ints<I...>) {
    return std::array{sinter::slice<Axis>(x, I * size, (I + 1) * size)...};
  }(detail::CountTo<Count>{});
}

}  // namespace sinter
