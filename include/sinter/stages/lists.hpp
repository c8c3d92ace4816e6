#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "sinter/lower/eval.hpp"
#include "sinter/ops/concat.hpp"
#include "sinter/ops/views.hpp"

// Splitting into, and joining, as many parts as only the running program knows. No type can describe that work, so
// these run at once.

namespace sinter {

/// Each position of an axis, without that axis: views of the value of x, which are Variables if x is tracked.
template <int Axis, detail::TensorLike X>
auto unbind(const X& x) {
  const auto whole = sinter::eval(x);
  const Index count = x.shape().values[detail::checked_axis<Axis, X::rank>()];
  std::vector<decltype(sinter::eval(sinter::select<Axis>(whole, 0)))> parts;
  parts.reserve(static_cast<std::size_t>(count));
  for (Index i = 0; i < count; ++i) parts.push_back(sinter::eval(sinter::select<Axis>(whole, i)));
  return parts;
}

/// Joins one or more parts along an axis that they have, into a new tensor or Variable.
template <int Axis, detail::TensorLike X>
auto concat(const std::vector<X>& parts) {
  constexpr int axis = detail::checked_axis<Axis, X::rank>();
  if constexpr (detail::Tracked<X>) {
    return detail::Recorder<detail::PlaceOf<X>>::template concat<axis>(parts);
  } else {
    detail::check_any_parts("concat", parts.size());
    Shape<X::rank> shape;
    for (const X& part : parts) {
      detail::common_device("concat", parts[0].device(), part.device());
      detail::extend_concat_shape(axis, shape.values, parts[0].shape().dims(), part.shape().dims());
    }
    Tensor whole = detail::allocate<detail::ValueOf<X>>("concat", shape, parts[0].device());
    Index end = 0;
    for (const X& part : parts) {
      const Index begin = std::exchange(end, end + part.shape().values[axis]);
      sinter::slice<axis>(whole, begin, end).assign(part);
    }
    return whole;
  }
}

/// Joins one or more parts of one shape along a new axis.
template <int Axis, detail::TensorLike X>
auto stack(const std::vector<X>& parts) {
  detail::check_any_parts("stack", parts.size());
  std::vector<decltype(sinter::unsqueeze<Axis>(parts[0]))> slices;
  slices.reserve(parts.size());
  for (const X& part : parts) {
    detail::check_stacked_shape(parts[0].shape().dims(), part.shape().dims());
    slices.push_back(sinter::unsqueeze<Axis>(part));
  }
  return sinter::concat<Axis>(slices);
}

}  // namespace sinter
