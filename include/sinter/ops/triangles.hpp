#pragma once

#include <utility>

#include "sinter/expr/generated.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

/// Its second operand is the diagonal of each element: its column less its row.
template <bool IsLower>
struct Triangle {
  static constexpr const char* name = IsLower ? "tril" : "triu";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0b10, 0};

  template <class T>
  SINTER_FN T operator()(T x, Index diagonal) const {
    return math::select(IsLower ? diagonal <= last_kept : diagonal >= last_kept, x, T(0));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T /*x*/, Index diagonal) const {
    return (*this)(gradient, diagonal);
  }

  Index last_kept;
};

template <bool IsLower, class X>
auto triangle(X&& x, Index last_kept) {
  static_assert(rank_of<X> >= 2, "sinter: tril and triu work on the last two axes; add one with unsqueeze");
  const auto diagonals = positions(Shape<2>{{x.shape()[-2], x.shape()[-1]}}, Shape<2>{{-1, 1}}, x.device());
  return map_nodes<ValueOf<X>>(Triangle<IsLower>{last_kept}, std::forward<X>(x), diagonals);
}

}  // namespace detail

/// Each matrix with zeros above its diagonal k. The main diagonal is 0, and those above it are positive.
template <detail::TensorLike X>
auto tril(X&& x, detail::IndexArgument k = 0) {
  return detail::triangle<true>(std::forward<X>(x), k.value);
}

/// Each matrix with zeros below its diagonal k.
template <detail::TensorLike X>
auto triu(X&& x, detail::IndexArgument k = 0) {
  return detail::triangle<false>(std::forward<X>(x), k.value);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
