#pragma once

#include <bit>

#include "sinter/expr/generated.hpp"
#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/functions.hpp"
#include "sinter/ops/reducers.hpp"

// Each reduction is `f(x)` over all axes, `f<A...>(x)` over some, or either with `keepdims`, which leaves them as
// axes of size 1.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <bool Keeps>
struct KeepDims {};

/// Bit a of Axes is set where axis a of the operand, whose rank is OperandRank, is reduced.
template <class Reducer, unsigned Axes, bool KeepsAxes, int OperandRank>
struct Reduce {
  using reducer = Reducer;
  using keeping_axes = Reduce<Reducer, Axes, true, OperandRank>;
  static constexpr Kind kind = Kind::reduce;
  static constexpr unsigned axes = Axes;
  static constexpr bool keeps_axes = KeepsAxes;
  static constexpr bool along_last_axis = 2 * Axes == 1U << OperandRank;
};

template <int Rank, int... Axes>
constexpr unsigned axis_mask() {
  constexpr unsigned listed = (0U | ... | (1U << checked_axis<Axes, Rank>()));
  static_assert(std::popcount(listed) == sizeof...(Axes), "sinter: an axis is listed twice; list each once");
  return sizeof...(Axes) == 0 ? (1U << Rank) - 1 : listed;
}

template <class Reducer>
concept NeedsAValue = Reducer::needs_a_value;

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_empty_axis(const char* operation, int axis, Dims shape) {
  fail<ShapeError>({operation, ": axis ", axis, " of ", shape, " is empty, so it has no result"});
}

/// Reduces a node whose elements are, or go with, elements of type T.
template <class Reducer, class T, unsigned Axes, bool Keeps, class N>
auto reduce_node(N&& node) {
  constexpr int operand_rank = rank_of<N>;
  Shape<Keeps ? operand_rank : operand_rank - std::popcount(Axes)> shape;
  for (int axis = 0, kept = 0; axis < operand_rank; ++axis) {
    const Index size = node.shape().values[axis];
    const bool reduced = (Axes >> axis & 1U) != 0;
    if (NeedsAValue<Reducer> && reduced && size == 0) fail_on_empty_axis(Reducer::name, axis, node.shape().dims());
    if (Keeps || !reduced) shape.values[kept++] = reduced ? 1 : size;
  }
  using Result = std::conditional_t<std::same_as<typename Reducer::type, Computed<T>>, T, typename Reducer::type>;
  return make_node<Result>(Reducer::name, Reduce<Reducer, Axes, Keeps, operand_rank>{}, shape, std::forward<N>(node));
}

template <template <class> class Reducer, bool Keeps, int... Axes, class X>
auto reduce(X&& x) {
  using T = ValueOf<X>;
  return reduce_node<Reducer<Computed<T>>, T, axis_mask<rank_of<X>, Axes...>(), Keeps>(std::forward<X>(x));
}

template <template <class> class Reducer, bool Keeps, int... Axes, class X>
auto reduce_real(X&& x) {
  require_real<ValueOf<X>>();
  return reduce<Reducer, Keeps, Axes...>(std::forward<X>(x));
}

/// Reduces each element together with its row-major position among the reduced axes.
template <template <class> class Reducer, bool Keeps, int... Axes, class X>
auto reduce_with_positions(X&& x) {
  using T = ValueOf<X>;
  constexpr unsigned axes = axis_mask<rank_of<X>, Axes...>();
  Shape<rank_of<X>> strides;
  Index stride = 1;
  for (int axis = rank_of<X> - 1; axis >= 0; --axis) {
    if ((axes >> axis & 1U) != 0) strides.values[axis] = std::exchange(stride, stride * x.shape().values[axis]);
  }
  const auto where = positions(x.shape(), strides, x.device());
  return reduce_node<Reducer<Computed<T>>, T, axes, Keeps>(
      map_nodes<Pack<T, Index>>(Together{}, std::forward<X>(x), where));
}

/// The root of a variance. Where all elements are equal it has no slope, and passes 0 as PyTorch's does.
struct Deviation : Sqrt {
  template <class T>
  SINTER_FN T slope(T x, T y) const {
    return math::select(y == 0, T(0), Sqrt::slope(x, y));
  }
};

}  // namespace detail

inline constexpr detail::KeepDims<true> keepdims{};

/// Of integers and bool, int64_t.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto sum(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::Sum, Keeps, Axes...>(std::forward<X>(x));
}

template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto mean(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_real<detail::Mean, Keeps, Axes...>(std::forward<X>(x));
}

/// Of integers and bool, int64_t.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto prod(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::Product, Keeps, Axes...>(std::forward<X>(x));
}

/// NaN if any element is.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto max(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::Max, Keeps, Axes...>(std::forward<X>(x));
}

/// NaN if any element is.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto min(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::Min, Keeps, Axes...>(std::forward<X>(x));
}

/// Divides by n - 1.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto var(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_real<detail::SampleVariance, Keeps, Axes...>(std::forward<X>(x));
}

/// Divides by n.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto biased_var(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_real<detail::BiasedVariance, Keeps, Axes...>(std::forward<X>(x));
}

/// The square root of var.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto stddev(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::apply(detail::Deviation{}, sinter::var<Axes...>(std::forward<X>(x), detail::KeepDims<Keeps>{}));
}

/// The Euclidean norm.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto norm(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_real<detail::Norm, Keeps, Axes...>(std::forward<X>(x));
}

/// log(sum(exp(x))), without overflow.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto logsumexp(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_real<detail::LogSumExp, Keeps, Axes...>(std::forward<X>(x));
}

/// The position of the first NaN, or else of the first largest element; over several axes, in row-major order.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto argmax(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_with_positions<detail::ArgMax, Keeps, Axes...>(std::forward<X>(x));
}

/// As argmax, for the smallest.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto argmin(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce_with_positions<detail::ArgMin, Keeps, Axes...>(std::forward<X>(x));
}

/// Whether any element is not zero.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto any(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::Any, Keeps, Axes...>(detail::comparand<detail::ValueOf<X>>(std::forward<X>(x)));
}

/// Whether no element is zero.
template <int... Axes, detail::TensorLike X, bool Keeps = false>
auto all(X&& x, detail::KeepDims<Keeps> /*keepdims*/ = {}) {
  return detail::reduce<detail::All, Keeps, Axes...>(detail::comparand<detail::ValueOf<X>>(std::forward<X>(x)));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
