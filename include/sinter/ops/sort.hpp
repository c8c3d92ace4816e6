#pragma once

#include "sinter/expr/expression.hpp"

// Sorting gives two results, so it is no expression: it runs at once. NaN is larger than every number, whatever its
// sign, and equal elements, among them -0 and 0, keep their order.

namespace sinter {
namespace detail {

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  bool largest = true;
};

/// Elements in order, and where along the axis each of them came from.
template <class Values, class Indices>
struct Sorted {
  Values values;
  Indices indices;
};

/// stages/sort.hpp defines it.
template <class Device>
struct Sorter;

}  // namespace detail

/// `auto [values, indices] = sort<Axis>(x)`. It is stable.
template <int Axis = -1, detail::TensorLike X>
auto sort(const X& x, detail::SortOptions options = {}) {
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  return detail::Sorter<detail::DeviceOf<X>>::template first<axis>("sort", x, x.shape()[axis], options.descending);
}

/// The indices of `sort`.
template <int Axis = -1, detail::TensorLike X>
auto argsort(const X& x, detail::SortOptions options = {}) {
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  return detail::Sorter<detail::DeviceOf<X>>::template order<axis>("argsort", x, x.shape()[axis], options.descending);
}

/// The first k of `sort`, from the largest or from the smallest.
template <int Axis = -1, detail::TensorLike X>
auto topk(const X& x, detail::IndexArgument k, detail::TopkOptions options = {}) {
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  return detail::Sorter<detail::DeviceOf<X>>::template first<axis>("topk", x, k.value, options.largest);
}

}  // namespace sinter
