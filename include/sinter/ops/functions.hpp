#pragma once

// Elementwise mathematical functions. In each functor, `slope` is dy/dx, given the input x and the result y.

#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/arithmetic.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Abs {
  static constexpr const char* name = "abs";
  static constexpr bool ends_in_product = false;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::abs(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::select(x > 0, T(1), math::select(x < 0, T(-1), T(0)));
  }
};

struct Square {
  static constexpr const char* name = "square";
  static constexpr bool ends_in_product = false;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return Multiply{}(x, x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return 2 * x;
  }
};

struct Sqrt {
  static constexpr const char* name = "sqrt";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::sqrt(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return T(0.5) / y;
  }
};

struct Rsqrt {
  static constexpr const char* name = "rsqrt";
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::rsqrt(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return T(-0.5) * y * y * y;
  }
};

struct Pow {
  static constexpr const char* name = "pow";
  static constexpr bool underflows = true;
  template <class T>
  SINTER_FN T operator()(T base, T exponent) const {
    if constexpr (std::is_floating_point_v<T>) {
      return math::pow(base, exponent);
    } else {
      return of_integers(base, exponent);
    }
  }

  /// It wraps, as a product does. A negative exponent cuts the fraction off, as in PyTorch.
  template <class T>
  SINTER_FN static T of_integers(T base, T exponent) {
    T power = 1;
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0) return base != 1 && base != -1 ? T(0) : exponent % 2 == 0 ? power : base;
    }
    for (; exponent > 0; exponent /= 2, base = Multiply{}(base, base)) {
      if (exponent % 2 == 1) power = Multiply{}(power, base);
    }
    return power;
  }
  static constexpr unsigned reads[] = {0b11, 0b11 | the_result};
  /// Where a formula would be zero times infinity, the slope is zero.
  template <int I, class T>
  SINTER_FN T pullback(T gradient, [[maybe_unused]] T y, T base, T exponent) const {
    if constexpr (I == 0) {
      return math::select(exponent == 0, T(0), gradient * exponent * math::pow(base, exponent - 1));
    } else {
      const T slope = y * math::log(base);
      return gradient * math::select(base == 0, math::select(exponent >= 0, T(0), slope), slope);
    }
  }
};

struct Exp {
  static constexpr const char* name = "exp";
  static constexpr bool underflows = true;
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::exp(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return y;
  }
};

struct Expm1 {
  static constexpr const char* name = "expm1";
  static constexpr bool underflows = true;
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::expm1(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return y + 1;
  }
};

struct Log {
  static constexpr const char* name = "log";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::log(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return 1 / x;
  }
};

struct Log1p {
  static constexpr const char* name = "log1p";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::log1p(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return 1 / (1 + x);
  }
};

struct Sin {
  static constexpr const char* name = "sin";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::sin(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::cos(x);
  }
};

struct Cos {
  static constexpr const char* name = "cos";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::cos(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return -math::sin(x);
  }
};

struct Tanh {
  static constexpr const char* name = "tanh";
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::tanh(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return 1 - y * y;
  }
};

struct Erf {
  static constexpr const char* name = "erf";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::erf(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    constexpr auto two_over_root_pi = static_cast<T>(1.1283791670955126);
    return two_over_root_pi * math::exp(-x * x);
  }
};

struct Floor {
  static constexpr const char* name = "floor";
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::floor(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return 0;
  }
};

struct IsNan {
  static constexpr const char* name = "isnan";
  template <class T>
  SINTER_FN bool operator()(T x) const {
    return math::isnan(x);
  }
};

struct IsInf {
  static constexpr const char* name = "isinf";
  template <class T>
  SINTER_FN bool operator()(T x) const {
    return math::isinf(x);
  }
};

struct IsFinite {
  static constexpr const char* name = "isfinite";
  template <class T>
  SINTER_FN bool operator()(T x) const {
    return math::isfinite(x);
  }
};

}  // namespace detail

template <detail::TensorLike X>
auto abs(X&& x) {
  return detail::apply(detail::Abs{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto square(X&& x) {
  return detail::apply(detail::Square{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto sqrt(X&& x) {
  return detail::apply_real(detail::Sqrt{}, std::forward<X>(x));
}

/// 1 / sqrt(x).
template <detail::TensorLike X>
auto rsqrt(X&& x) {
  return detail::apply_real(detail::Rsqrt{}, std::forward<X>(x));
}

/// Either operand may be a number. For squares, square(x) is much faster.
template <class A, class B>
  requires detail::Operands<A, B>
auto pow(A&& base, B&& exponent) {
  using T = detail::ElementOf<A, B>;
  static_assert(!std::same_as<T, bool>, "sinter: pow does not take bool; convert with cast<float>(x)");
  if constexpr (detail::Integer<T> && std::is_signed_v<std::remove_cvref_t<B>>) {
    if (exponent < 0)
      detail::fail<ValueError>(
          {"pow: an integer tensor cannot take the power ", exponent, ". Convert it with cast<float>(x)"});
  }
  return detail::apply(detail::Pow{}, std::forward<A>(base), std::forward<B>(exponent));
}

template <detail::TensorLike X>
auto exp(X&& x) {
  return detail::apply_real(detail::Exp{}, std::forward<X>(x));
}

/// exp(x) - 1, accurate near zero.
template <detail::TensorLike X>
auto expm1(X&& x) {
  return detail::apply_real(detail::Expm1{}, std::forward<X>(x));
}

/// The natural logarithm.
template <detail::TensorLike X>
auto log(X&& x) {
  return detail::apply_real(detail::Log{}, std::forward<X>(x));
}

/// log(1 + x), accurate near zero.
template <detail::TensorLike X>
auto log1p(X&& x) {
  return detail::apply_real(detail::Log1p{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto sin(X&& x) {
  return detail::apply_real(detail::Sin{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto cos(X&& x) {
  return detail::apply_real(detail::Cos{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto tanh(X&& x) {
  return detail::apply_real(detail::Tanh{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto erf(X&& x) {
  return detail::apply_real(detail::Erf{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto floor(X&& x) {
  return detail::apply(detail::Floor{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto isnan(X&& x) {
  return detail::apply(detail::IsNan{}, std::forward<X>(x));
}

template <detail::TensorLike X>
auto isinf(X&& x) {
  return detail::apply(detail::IsInf{}, std::forward<X>(x));
}

/// True where x is neither infinite nor NaN.
template <detail::TensorLike X>
auto isfinite(X&& x) {
  return detail::apply(detail::IsFinite{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
