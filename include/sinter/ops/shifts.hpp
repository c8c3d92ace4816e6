#pragma once

#include <cstdint>
#include <utility>

#include "sinter/ops/elementwise.hpp"

// pad and roll move the elements along one axis. stages/shifts.hpp binds them as a gather whose index is computed.

namespace sinter {
namespace detail {

/// Element i of the result is element i - before of the operand. Where there is none, the index wraps around, or else
/// the element is `value`. T is the type of computing, and Axis counts from the end.
template <class T, int Axis, bool Wraps>
struct Shift {
  static constexpr Kind kind = Kind::gather;
  static constexpr const char* name = Wraps ? "roll" : "pad";
  static constexpr bool binds_itself = true;
  static constexpr bool only_moves = true;

  Shift undone() const { return {-before, -after, T(0)}; }

  /// What the axis grows by at each end. A roll takes from one what it adds to the other.
  Index before;
  Index after;
  T value;
};

template <class T, int Axis, bool Wraps, class X>
auto shifted(const Shift<T, Axis, Wraps>& op, X&& x) {
  auto shape = x.shape();
  shape.values[rank_of<X> + Axis] += op.before + op.after;
  checked_bytes(op.name, shape.dims(), 1);
  return make_node<ValueOf<X>>(op.name, op, shape, std::forward<X>(x));
}

[[gnu::noinline]] inline void check_padding(Dims shape, int axis, Index before, Index after) {
  const Index length = shape.values[shape.rank + axis];
  const Index most = (INT64_MAX - length) / 2;
  if (before > most || after > most) {
    fail<ShapeError>({"pad: too many elements: ", shape, " with ", before, " before and ", after, " after"});
  }
  if (before < -length || after < -length - (before < 0 ? before : 0)) {
    fail<ShapeError>({"pad: ", before, " before and ", after, " after would cut more than the ", length,
                      " elements of axis ", shape.rank + axis, " of ", shape});
  }
}

}  // namespace detail

/// Adds elements of this value at both ends of an axis. A negative count cuts elements off.
template <int Axis, detail::TensorLike X, detail::Number N = int>
auto pad(X&& x, detail::IndexArgument before, detail::IndexArgument after, N value = 0) {
  using T = detail::ValueOf<X>;
  constexpr int axis = detail::axis_from_end<Axis, X>;
  detail::check_padding(x.shape().dims(), axis, before.value, after.value);
  const auto element = static_cast<T>(detail::constant<T>("pad", value).value);
  const detail::Shift<detail::Computed<T>, axis, false> op{before.value, after.value,
                                                           static_cast<detail::Computed<T>>(element)};
  return detail::shifted(op, std::forward<X>(x));
}

/// Moves each element this many places on along an axis. Those that pass its end come in at its start.
template <int Axis, detail::TensorLike X>
auto roll(X&& x, detail::IndexArgument shift) {
  constexpr int axis = detail::axis_from_end<Axis, X>;
  const Index length = x.shape()[axis];
  const Index places = length > 0 ? shift.value % length : 0;
  const detail::Shift<detail::Computed<detail::ValueOf<X>>, axis, true> op{places, -places, {}};
  return detail::shifted(op, std::forward<X>(x));
}

}  // namespace sinter
