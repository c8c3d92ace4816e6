#pragma once

#include <cstddef>

#include "sinter/ops/indexing.hpp"

namespace sinter {
namespace detail {

/// stages/concat.hpp has its lowering.
template <int Axis>
struct Concat {
  static constexpr Kind kind = Kind::staged;
  static constexpr bool only_moves = true;
  static constexpr int axis = Axis;
};

/// Adds a part to the shape of the result, which starts as zeros.
[[gnu::noinline]] inline void extend_concat_shape(int axis, Index* result, Dims first, Dims part) {
  for (int a = 0; a < part.rank; ++a) {
    if (a != axis && part.values[a] != first.values[a]) {
      fail<ShapeError>({"concat: shapes may differ only along axis ", axis, ": ", first, " and ", part});
    }
    result[a] = a == axis ? result[a] + part.values[a] : part.values[a];
  }
}

[[gnu::noinline]] inline void check_stacked_shape(Dims first, Dims part) {
  for (int a = 0; a < part.rank; ++a) {
    if (part.values[a] != first.values[a]) fail<ShapeError>({"stack: shapes differ: ", first, " and ", part});
  }
}

inline void check_any_parts(const char* operation, std::size_t count) {
  if (count == 0) fail<ValueError>({operation, ": the list is empty, so the result would have no shape"});
}

}  // namespace detail

/// Joins its operands along an axis that they have.
template <int Axis, detail::TensorLike X, detail::TensorLike... Xs>
auto concat(X&& x, Xs&&... xs) {
  detail::require_same_element<X, Xs...>();
  detail::require_same_rank<X, Xs...>();
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  Shape<detail::rank_of<X>> shape;
  detail::extend_concat_shape(axis, shape.values, x.shape().dims(), x.shape().dims());
  (detail::extend_concat_shape(axis, shape.values, x.shape().dims(), xs.shape().dims()), ...);
  return detail::make_node<detail::ValueOf<X>>("concat", detail::Concat<axis>{}, shape, std::forward<X>(x),
                                               std::forward<Xs>(xs)...);
}

/// Joins operands of one shape along a new axis.
template <int Axis, detail::TensorLike X, detail::TensorLike... Xs>
auto stack(X&& x, Xs&&... xs) {
  detail::require_same_rank<X, Xs...>();
  (detail::check_stacked_shape(x.shape().dims(), xs.shape().dims()), ...);
  return sinter::concat<Axis>(sinter::unsqueeze<Axis>(std::forward<X>(x)),
                              sinter::unsqueeze<Axis>(std::forward<Xs>(xs))...);
}

}  // namespace sinter
