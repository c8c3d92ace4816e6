#pragma once

// Logarithms to other bases than e, and the sum of two numbers that are held as logarithms.

#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Log2 {
  static constexpr const char* name = "log2";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::log2(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return T(1.4426950408889634) / x;
  }
};

struct Log10 {
  static constexpr const char* name = "log10";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::log10(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return T(0.4342944819032518) / x;
  }
};

struct LogAddExp {
  static constexpr const char* name = "logaddexp";
  static constexpr bool underflows = true;
  static constexpr bool ends_in_product = false;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return math::logaddexp(a, b);
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T a, T b) const {
    return gradient * math::sigmoid(I == 0 ? a - b : b - a);
  }
};

}  // namespace detail

template <detail::TensorLike X>
auto log2(X&& x) {
  return detail::apply_real(detail::Log2{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto log10(X&& x) {
  return detail::apply_real(detail::Log10{}, std::forward<X>(x));
}

/// log(exp(a) + exp(b)), without overflow.
template <class A, class B>
  requires detail::Operands<A, B>
auto logaddexp(A&& a, B&& b) {
  return detail::apply_real(detail::LogAddExp{}, std::forward<A>(a), std::forward<B>(b));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
