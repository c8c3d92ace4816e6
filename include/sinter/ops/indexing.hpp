#pragma once

#include "sinter/ops/elementwise.hpp"
#include "sinter/ops/views.hpp"

namespace sinter {
namespace detail {

/// Its operands are the source and the indices. Along: the indices have the source's rank, as in take_along.
template <int Axis, bool Along>
struct Gather {
  static constexpr Kind kind = Kind::gather;
  static constexpr const char* name = Along ? "take_along" : "take";
  static constexpr int axis = Axis;
  static constexpr bool along = Along;
  static constexpr bool counts_from_end = true;

  template <int Rank, int IndexRank>
  static auto result_shape(const char* operation, const Shape<Rank>& source, const Shape<IndexRank>& indices) {
    if constexpr (Along) {
      Shape<Rank> shape = source;
      shape.values[Axis] = 1;
      if (!broadcast_into(shape.values, Rank, indices.dims())) {
        fail<ShapeError>({operation, ": but for axis ", Axis,
                          ", the source and the indices must broadcast: ", source.dims(), " and ", indices.dims()});
      }
      return shape;
    } else {
      Shape<Rank - 1 + IndexRank> shape;
      Index* next = shape.values;
      for (int a = 0; a < Axis; ++a) *next++ = source.values[a];
      for (const Index size : indices) *next++ = size;
      for (int a = Axis + 1; a < Rank; ++a) *next++ = source.values[a];
      return shape;
    }
  }
};

template <class I>
constexpr void require_indices() {
  static_assert(Integer<ValueOf<I>>, "sinter: indices must be integers; convert them with cast<int64_t>(x)");
}

/// Kernels tell the type of indices by its size, and take a byte to have no sign. So int8_t indices are widened first.
template <class I>
decltype(auto) readable_indices(I&& indices) {
  if constexpr (std::same_as<ValueOf<I>, std::int8_t>) {
    return sinter::cast<std::int32_t>(std::forward<I>(indices));
  } else {
    return std::forward<I>(indices);
  }
}

template <class Op, class X, class I>
auto gather(Op op, X&& x, I&& indices) {
  require_indices<I>();
  const auto shape = Op::result_shape(Op::name, x.shape(), indices.shape());
  return make_node<ValueOf<X>>(Op::name, op, shape, std::forward<X>(x), readable_indices(std::forward<I>(indices)));
}

/// Runs index_add on tensors; lower/scatter_stage.hpp defines it.
template <class Device>
struct Scatter;

template <int Axis, class X, class I, class V>
auto add_at(const X& target, const I& indices, const V& values) {
  require_indices<I>();
  using Op = Gather<checked_axis<Axis, X::rank>(), false>;
  if constexpr (Tracked<X> || Tracked<I> || Tracked<V>) {
    using Values = std::conditional_t<Number<V>, X, V>;
    return Recorder<PlaceOf<X, Values>>::template index_add<Op>(target, readable_indices(indices), values);
  } else {
    return Scatter<DeviceOf<X>>::template index_add<Op>(target, readable_indices(indices), values);
  }
}

/// Runs index_copy; stages/index_copy.hpp defines it.
template <class Device>
struct IndexCopier;

template <class X, class... Xs>
constexpr void require_same_rank() {
  static_assert(((rank_of<X> == rank_of<Xs>) && ...), "sinter: these operands must have one rank; use unsqueeze");
}

}  // namespace detail

/// Replaces an axis of x with the axes of the indices: `take<0>(table, ids)`. Negative indices count from the end.
template <int Axis, detail::TensorLike X, detail::TensorLike I>
auto take(X&& x, I&& indices) {
  return detail::gather(detail::Gather<detail::checked_axis<Axis, detail::rank_of<X>>(), false>{}, std::forward<X>(x),
                        std::forward<I>(indices));
}

/// NumPy's take_along_axis: the indices have x's rank, and broadcast with it along the other axes.
template <int Axis, detail::TensorLike X, detail::TensorLike I>
auto take_along(X&& x, I&& indices) {
  detail::require_same_rank<X, I>();
  return detail::gather(detail::Gather<detail::checked_axis<Axis, detail::rank_of<X>>(), true>{}, std::forward<X>(x),
                        std::forward<I>(indices));
}

/// Adds the values, broadcast, to the elements that `take<Axis>(target, indices)` reads. Repeated indices add up.
/// It writes in place and returns the target.
template <int Axis, detail::TensorLike X, detail::TensorLike I, detail::TensorOrNumber V>
auto index_add(const X& target, I&& indices, V&& values) {
  return detail::add_at<Axis>(target, indices, values);
}

/// With a Variable among its operands it returns a new Variable instead.
template <int Axis, detail::TensorLike X, detail::TensorLike I, detail::TensorOrNumber V>
  requires(detail::Tracked<X> || detail::Tracked<I> || detail::Tracked<V>)
[[nodiscard("sinter: with a Variable, index_add leaves its target as it is; write y = index_add<A>(y, ...)")]]
auto index_add(const X& target, I&& indices, V&& values) {
  return detail::add_at<Axis>(target, indices, values);
}

/// Writes the values, broadcast, to the elements that `take<Axis>(target, indices)` reads. Of repeated indices the last
/// wins. It writes in place and returns the target.
template <int Axis, detail::TensorLike X, detail::TensorLike I, detail::TensorOrNumber V>
auto index_copy(const X& target, I&& indices, V&& values) {
  detail::require_indices<I>();
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  return detail::IndexCopier<detail::DeviceOf<X>>::template in_place<axis>(target, detail::readable_indices(indices),
                                                                           values);
}

/// With a Variable among its operands it returns a new Variable instead.
template <int Axis, detail::TensorLike X, detail::TensorLike I, detail::TensorOrNumber V>
  requires(detail::Tracked<X> || detail::Tracked<I> || detail::Tracked<V>)
[[nodiscard("sinter: with a Variable, index_copy leaves its target as it is; write y = index_copy<A>(y, ...)")]]
auto index_copy(const X& target, I&& indices, V&& values) {
  detail::require_indices<I>();
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  return detail::IndexCopier<detail::DeviceOf<X>>::template tracked<axis>(target, detail::readable_indices(indices),
                                                                          values);
}

}  // namespace sinter
