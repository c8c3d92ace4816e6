#pragma once

// The tangent, the inverses of the circular functions, and polar coordinates. Angles are in radians.

#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Tan {
  static constexpr const char* name = "tan";
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::tan(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return T(1) + y * y;
  }
};

struct Asin {
  static constexpr const char* name = "asin";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::asin(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::rsqrt((T(1) - x) * (T(1) + x));
  }
};

struct Acos {
  static constexpr const char* name = "acos";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::acos(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return -math::rsqrt((T(1) - x) * (T(1) + x));
  }
};

struct Atan {
  static constexpr const char* name = "atan";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::atan(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return T(1) / (T(1) + x * x);
  }
};

struct Atan2 {
  static constexpr const char* name = "atan2";
  template <class T>
  SINTER_FN T operator()(T y, T x) const {
    return math::atan2(y, x);
  }
  /// The origin passes no gradient, as in PyTorch.
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*angle*/, T y, T x) const {
    const T squared_radius = y * y + x * x;
    return math::select(squared_radius == T(0), T(0), gradient * ((I == 0 ? x : -y) / squared_radius));
  }
};

struct Hypot {
  static constexpr const char* name = "hypot";
  static constexpr unsigned reads[] = {0b01 | the_result, 0b10 | the_result};
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return math::hypot(a, b);
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T y, T a, T b) const {
    return gradient * ((I == 0 ? a : b) / y);
  }
};

}  // namespace detail

template <detail::TensorLike X>
auto tan(X&& x) {
  return detail::apply_real(detail::Tan{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto asin(X&& x) {
  return detail::apply_real(detail::Asin{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto acos(X&& x) {
  return detail::apply_real(detail::Acos{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto atan(X&& x) {
  return detail::apply_real(detail::Atan{}, std::forward<X>(x));
}

/// The angle of the point (x, y), from -pi to pi.
template <class Y, class X>
  requires detail::Operands<Y, X>
auto atan2(Y&& y, X&& x) {
  return detail::apply_real(detail::Atan2{}, std::forward<Y>(y), std::forward<X>(x));
}

/// sqrt(a * a + b * b), even where the squares would overflow or vanish.
template <class A, class B>
  requires detail::Operands<A, B>
auto hypot(A&& a, B&& b) {
  return detail::apply_real(detail::Hypot{}, std::forward<A>(a), std::forward<B>(b));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
