#pragma once

// The hyperbolic sine and cosine, and the inverses of those and of tanh.

#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Sinh {
  static constexpr const char* name = "sinh";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::sinh(x);
  }
  /// cosh(x), from the root of e^x, which itself overflows too early.
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    const T root = math::exp(T(0.5) * x);
    return T(0.5) * root * root + T(0.5) / root / root;
  }
};

struct Cosh {
  static constexpr const char* name = "cosh";
  static constexpr unsigned reads[] = {0b1 | the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::cosh(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T y) const {
    return y * math::tanh(x);
  }
};

struct Asinh {
  static constexpr const char* name = "asinh";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::asinh(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::rsqrt(x * x + T(1));
  }
};

struct Acosh {
  static constexpr const char* name = "acosh";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::acosh(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::rsqrt(x * x - T(1));
  }
};

struct Atanh {
  static constexpr const char* name = "atanh";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::atanh(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return T(1) / ((T(1) - x) * (T(1) + x));
  }
};

}  // namespace detail

template <detail::TensorLike X>
auto sinh(X&& x) {
  return detail::apply_real(detail::Sinh{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto cosh(X&& x) {
  return detail::apply_real(detail::Cosh{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto asinh(X&& x) {
  return detail::apply_real(detail::Asinh{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto acosh(X&& x) {
  return detail::apply_real(detail::Acosh{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto atanh(X&& x) {
  return detail::apply_real(detail::Atanh{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
