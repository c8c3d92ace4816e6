#pragma once

#include <cstdint>
#include <utility>

#include "sinter/expr/expression.hpp"

namespace sinter::detail {

/// Every view but reshape: axis `a` of the view walks axis `source[a]` of its source. One source axis may be sliced.
/// Its step is that of the first axis that walks it, and is -1 for a flip.
struct AxisMap {
  static constexpr std::int8_t new_axis = -1;

  std::int8_t source[max_rank] = {0, 1, 2, 3, 4, 5, 6, 7};
  Index sliced_axis = 0;
  Index start = 0;
  Index step = 1;
};

/// The map under which axis `a` of a view walks axis `source_of(a)`.
template <class SourceOf>
constexpr AxisMap axis_map(SourceOf source_of) {
  AxisMap map;
  for (int axis = 0; axis < max_rank; ++axis) map.source[axis] = static_cast<std::int8_t>(source_of(axis));
  return map;
}

template <int A, int B>
inline constexpr AxisMap swapping = axis_map([](int axis) { return axis == A   ? B
                                                                   : axis == B ? A
                                                                               : axis; });

/// What a view does to the set of its source's elements.
enum class Cover { all_once, part, repeats };

template <Cover How>
struct Remap {
  static constexpr Kind kind = Kind::view;
  static constexpr Cover cover = How;
  AxisMap map;
};

struct Flip : Remap<Cover::all_once> {};

/// The sliced axis counts the windows, and the last axis walks along each.
struct Unfold : Remap<Cover::repeats> {};

struct Reshape {
  static constexpr Kind kind = Kind::view;
  static constexpr Cover cover = Cover::all_once;
};

/// The map of a view, or null for a reshape.
template <Cover How>
const AxisMap* map_of(const Remap<How>& op) {
  return &op.map;
}
inline const AxisMap* map_of(Reshape /*op*/) { return nullptr; }

/// Writes the strides of a view, and returns the offset of its first element.
[[gnu::noinline]] inline Index remap_strides(const AxisMap& map, const Index* source_strides, int rank,
                                             Index* strides) {
  Index step = map.step;
  for (int axis = 0; axis < rank; ++axis) {
    const Index source = map.source[axis];  // NOLINT(bugprone-signed-char-misuse)
    strides[axis] = source == AxisMap::new_axis ? 0 : source_strides[source];
    if (source == map.sliced_axis) strides[axis] *= std::exchange(step, 1);
  }
  return map.start == 0 ? 0 : map.start * source_strides[map.sliced_axis];
}

/// The map that undoes one which only reorders or flips axes, or adds or drops axes of size 1.
[[gnu::noinline]] inline AxisMap inverse(const AxisMap& map, int rank) {
  AxisMap undo = axis_map([](int /*axis*/) { return AxisMap::new_axis; });
  for (int axis = 0; axis < rank; ++axis) {
    if (map.source[axis] != AxisMap::new_axis) undo.source[map.source[axis]] = static_cast<std::int8_t>(axis);
  }
  if (map.step == -1) {
    undo.sliced_axis = undo.source[map.sliced_axis];  // NOLINT(bugprone-signed-char-misuse)
    undo.start = map.start;
    undo.step = -1;
  }
  return undo;
}

/// Writes strides under which `to` walks the same elements in the same order as `from`. False where there are none.
[[gnu::noinline]] inline bool reshape_strides(Dims from, const Index* from_strides, Dims to, Index* strides) {
  const bool empty = element_count(to) == 0;
  int source = from.rank;
  Index remaining = 1;  // of the run of source axes in hand, which one stride walks
  Index stride = 1;
  for (int axis = to.rank - 1; axis >= 0; --axis) {
    const Index size = to.values[axis] > 0 ? to.values[axis] : 1;
    while (!empty && remaining % size != 0) {
      if (--source < 0) return false;
      if (from.values[source] == 1) continue;
      if (remaining == 1) stride = from_strides[source];
      if (from_strides[source] != stride * remaining) return false;
      remaining *= from.values[source];
    }
    strides[axis] = stride;
    stride *= size;
    if (!empty) remaining /= size;
  }
  return true;
}

/// The view of a tensor that is in memory.
template <class T, int From, class Device, int Rank>
[[gnu::noinline]] Tensor<T, Rank, Device> viewed(const Tensor<T, From, Device>& x, const AxisMap& map,
                                                 const Shape<Rank>& shape) {
  Shape<Rank> strides;
  const Index offset = remap_strides(map, x.strides().values, Rank, strides.values);
  return {x.storage(), element_count(shape.dims()) == 0 ? x.address() : x.address() + offset, shape, strides,
          x.device()};
}

/// A tensor under another shape: a view where strides can express that, and otherwise a copy.
template <class T, int From, class Device, int Rank>
[[gnu::noinline]] Tensor<T, Rank, Device> reshaped(const Tensor<T, From, Device>& x, const Shape<Rank>& shape) {
  Shape<Rank> strides;
  if (reshape_strides(x.shape().dims(), x.strides().values, shape.dims(), strides.values)) {
    return {x.storage(), x.address(), shape, strides, x.device()};
  }
  StorageRef copy = Abilities<Device>::compact_copier()(x.device(), *x.storage(), x.address(), x.shape().dims(),
                                                        x.strides().dims(), sizeof(T));
  T* data = static_cast<T*>(copy->data);
  return {std::move(copy), data, shape, row_major_strides(shape), x.device()};
}

/// A view of a tensor is a tensor; a view of anything else is an expression.
template <class X, class Op, int Rank>
auto view(X&& x, [[maybe_unused]] const Op& op, const Shape<Rank>& shape) {
  if constexpr (!is_tensor<std::remove_cvref_t<X>>) {
    return make_node<ValueOf<X>>("view", op, shape, static_cast<X&&>(x));
  } else if constexpr (std::same_as<Op, Reshape>) {
    return reshaped(x, shape);
  } else {
    return viewed(x, op.map, shape);
  }
}

/// The shape of a view that keeps each axis whole, or drops it, or adds one of size 1.
template <int Rank>
Shape<Rank> remapped_shape(const AxisMap& map, const Index* source) {
  Shape<Rank> shape;
  for (int axis = 0; axis < Rank; ++axis) {
    shape.values[axis] = map.source[axis] == AxisMap::new_axis ? 1 : source[map.source[axis]];
  }
  return shape;
}

template <int Rank, class X>
auto rearranged(X&& x, const AxisMap& map) {
  return view(static_cast<X&&>(x), Remap<Cover::all_once>{map}, remapped_shape<Rank>(map, x.shape().values));
}

template <class X>
auto with_last_axes_swapped(const X& x) {
  return rearranged<X::rank>(x, swapping<X::rank - 2, X::rank - 1>);
}

}  // namespace sinter::detail
