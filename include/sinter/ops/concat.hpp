#pragma once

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

[[gnu::noinline]] inline void concat_shape(int axis, Index* result, std::initializer_list<Dims> parts) {
  const Dims first = *parts.begin();
  for (const Dims part : parts) {
    for (int a = 0; a < part.rank; ++a) {
      if (a != axis && part.values[a] != first.values[a]) {
        fail<ShapeError>({"concat: shapes may differ only along axis ", axis, ": ", first, " and ", part});
      }
      result[a] = a == axis ? result[a] + part.values[a] : part.values[a];
    }
  }
}

}  // namespace detail

/// Joins its operands along an axis that they have.
template <int Axis, detail::TensorLike X, detail::TensorLike... Xs>
auto concat(X&& x, Xs&&... xs) {
  detail::require_same_element<X, Xs...>();
  detail::require_same_rank<X, Xs...>();
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  Shape<detail::rank_of<X>> shape;
  detail::concat_shape(axis, shape.values, {x.shape().dims(), xs.shape().dims()...});
  return detail::make_node<detail::ValueOf<X>>("concat", detail::Concat<axis>{}, shape, std::forward<X>(x),
                                               std::forward<Xs>(xs)...);
}

/// Joins operands of one shape along a new axis.
template <int Axis, detail::TensorLike X, detail::TensorLike... Xs>
auto stack(X&& x, Xs&&... xs) {
  detail::require_same_rank<X, Xs...>();
  [[maybe_unused]] const auto check = [&x](const auto& shape) {
    if (shape != x.shape())
      detail::fail<ShapeError>({"stack: shapes differ: ", x.shape().dims(), " and ", shape.dims()});
  };
  (check(xs.shape()), ...);
  return sinter::concat<Axis>(sinter::unsqueeze<Axis>(std::forward<X>(x)),
                              sinter::unsqueeze<Axis>(std::forward<Xs>(xs))...);
}

}  // namespace sinter
