#pragma once

// Rounding to whole numbers, and division with a whole quotient.

#include <concepts>
#include <type_traits>
#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/arithmetic.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Ceil {
  static constexpr const char* name = "ceil";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::ceil(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(0);
  }
};

struct Round {
  static constexpr const char* name = "round";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::rint(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(0);
  }
};

struct Trunc {
  static constexpr const char* name = "trunc";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::trunc(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(0);
  }
};

template <class T>
struct FloorDivision {
  T quotient;
  T remainder;
};

/// Python's divmod. Floats take the quotient from the exact remainder, since a / b may round up to a whole number.
template <std::floating_point T>
SINTER_FN FloorDivision<T> floor_division(T a, T b) {
  const T rest = math::fmod(a, b);
  const T one_if_signs_differ = math::select(math::flip_sign(rest, b) < 0, T(1), T(0));
  const T nearly_whole = math::quotient(a - rest, b) - one_if_signs_differ;
  const T below = math::floor(nearly_whole);
  const T whole = below + math::select(nearly_whole - below > T(0.5), T(1), T(0));
  const T with_sign = math::select(whole == 0, math::flip_sign(math::flip_sign(T(0), a), b), whole);
  return {math::select(b == 0, math::quotient(a, b), with_sign),
          math::select(one_if_signs_differ == 1, rest + b, rest)};
}

/// A processor traps on a divisor of 0, and on the lowest integer over -1. Here the first gives zeros, as in NumPy, and
/// the second wraps.
template <std::integral T>
SINTER_FN FloorDivision<T> floor_division(T a, T b) {
  if (b == 0) return {T(0), T(0)};
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return {Negate{}(a), T(0)};
    if (a % b != 0 && (a < 0) != (b < 0)) return {static_cast<T>(a / b - 1), static_cast<T>(a % b + b)};
  }
  return {static_cast<T>(a / b), static_cast<T>(a % b)};
}

struct FloorDivide {
  static constexpr const char* name = "floor_divide";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0, 0};
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return floor_division(a, b).quotient;
  }
  template <int I, class T>
  SINTER_FN T pullback(T /*gradient*/, T /*y*/, T /*a*/, T /*b*/) const {
    return T(0);
  }
};

struct FloorRemainder {
  static constexpr const char* name = "remainder";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0, 0b11 | the_result};
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return floor_division(a, b).remainder;
  }
  /// The slope along b is minus the quotient, which is the whole number nearest to (a - y) / b.
  template <int I, class T>
  SINTER_FN T pullback(T gradient, [[maybe_unused]] T y, [[maybe_unused]] T a, [[maybe_unused]] T b) const {
    if constexpr (I == 0) {
      return gradient;
    } else {
      return -gradient * math::floor(a / b - y / b + T(0.5));
    }
  }
};

template <class Op, class A, class B>
auto divide_to_whole(Op op, A&& a, B&& b) {
  using T = ElementOf<A, B>;
  static_assert(!std::same_as<T, bool>, "sinter: bool cannot be divided; convert with cast<int32_t>(x)");
  if constexpr (Integer<T> && Number<B>) {
    if (b == 0) fail<ValueError>({Op::name, ": an integer tensor cannot be divided by 0"});
  }
  return detail::apply(op, std::forward<A>(a), std::forward<B>(b));
}

}  // namespace detail

template <detail::TensorLike X>
auto ceil(X&& x) {
  return detail::apply(detail::Ceil{}, std::forward<X>(x));
}

/// The nearest whole number, and of two the even one.
template <detail::TensorLike X>
auto round(X&& x) {
  return detail::apply(detail::Round{}, std::forward<X>(x));
}

/// Cuts the fraction off.
template <detail::TensorLike X>
auto trunc(X&& x) {
  return detail::apply(detail::Trunc{}, std::forward<X>(x));
}

/// The exact quotient, rounded down: Python's `a // b`.
template <class A, class B>
  requires detail::Operands<A, B>
auto floor_divide(A&& a, B&& b) {
  return detail::divide_to_whole(detail::FloorDivide{}, std::forward<A>(a), std::forward<B>(b));
}

/// What floor_divide leaves, which has the sign of b: Python's `a % b`.
template <class A, class B>
  requires detail::Operands<A, B>
auto remainder(A&& a, B&& b) {
  return detail::divide_to_whole(detail::FloorRemainder{}, std::forward<A>(a), std::forward<B>(b));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
