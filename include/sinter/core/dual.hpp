#pragma once

// Dual numbers: a value with its derivative along one direction. An operation's slope that is evaluated on them gives
// its second derivative, and on duals of duals its third, so each operation states only its first.

#include <type_traits>

#include "sinter/core/math.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math {

template <class T>
struct Dual;

template <class T>
SINTER_FN bool is_zero(T x) {
  return x == 0;
}
template <class T>
SINTER_FN bool is_zero(Dual<T> x) {
  const bool has_no_value = is_zero(x.value);
  const bool has_no_tangent = is_zero(x.tangent);
  return has_no_value & has_no_tangent;
}

template <class T>
SINTER_FN Dual<T> select(bool condition, Dual<T> a, Dual<T> b) {
  return {select(condition, a.value, b.value), select(condition, a.tangent, b.tangent)};
}

/// The chain rule. What does not move adds nothing, even where the slope is infinite.
template <class T>
SINTER_FN T chained(T slope, T tangent) {
  return select(is_zero(tangent), T(0), slope * tangent);
}

template <class T>
struct Dual {
  template <class N>
    requires std::is_arithmetic_v<N>
  SINTER_FN constexpr Dual(N number)  // NOLINT(google-explicit-constructor)
      : value(static_cast<T>(number)), tangent(0) {}
  SINTER_FN constexpr Dual(T its_value, T its_tangent) : value(its_value), tangent(its_tangent) {}

  friend SINTER_FN Dual operator-(Dual x) { return {-x.value, -x.tangent}; }
  friend SINTER_FN Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.tangent + b.tangent}; }
  friend SINTER_FN Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.tangent - b.tangent}; }
  friend SINTER_FN Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, chained(b.value, a.tangent) + chained(a.value, b.tangent)};
  }
  friend SINTER_FN Dual operator/(Dual a, Dual b) {
    const T ratio = a.value / b.value;
    return {ratio, chained(1 / b.value, a.tangent - chained(ratio, b.tangent))};
  }
  // Without the attribute, clang warns of the `&` with which slopes join two comparisons.
  friend __attribute__((const)) SINTER_FN bool operator==(Dual a, Dual b) { return a.value == b.value; }
  friend __attribute__((const)) SINTER_FN bool operator!=(Dual a, Dual b) { return a.value != b.value; }
  friend __attribute__((const)) SINTER_FN bool operator<(Dual a, Dual b) { return a.value < b.value; }
  friend __attribute__((const)) SINTER_FN bool operator<=(Dual a, Dual b) { return a.value <= b.value; }
  friend __attribute__((const)) SINTER_FN bool operator>(Dual a, Dual b) { return a.value > b.value; }
  friend __attribute__((const)) SINTER_FN bool operator>=(Dual a, Dual b) { return a.value >= b.value; }

  T value;
  T tangent;
};

/// The float or double that T is made of.
template <class T>
struct ScalarOf {
  using type = T;
};
template <class T>
struct ScalarOf<Dual<T>> : ScalarOf<T> {};

template <class T>
SINTER_FN bool isnan(Dual<T> x) {
  return isnan(x.value);
}

/// At 0 it takes the branch that `x > 0` does, so that a slope which uses both stays smooth.
template <class T>
SINTER_FN Dual<T> abs(Dual<T> x) {
  return {abs(x.value), select(x > 0, x.tangent, -x.tangent)};
}

template <class T>
SINTER_FN Dual<T> maximum(Dual<T> a, Dual<T> b) {
  return {maximum(a.value, b.value), select(a < b, b.tangent, a.tangent)};
}

template <class T>
SINTER_FN Dual<T> floor(Dual<T> x) {
  return {floor(x.value), T(0)};
}

template <class T>
SINTER_FN Dual<T> sqrt(Dual<T> x) {
  const T y = sqrt(x.value);
  return {y, chained(T(0.5) / y, x.tangent)};
}

template <class T>
SINTER_FN Dual<T> rsqrt(Dual<T> x) {
  const T y = rsqrt(x.value);
  return {y, chained(T(-0.5) * y * y * y, x.tangent)};
}

template <class T>
SINTER_FN Dual<T> exp(Dual<T> x) {
  const T y = exp(x.value);
  return {y, chained(y, x.tangent)};
}

template <class T>
SINTER_FN Dual<T> log(Dual<T> x) {
  return {log(x.value), chained(1 / x.value, x.tangent)};
}

template <class T>
SINTER_FN Dual<T> log1p(Dual<T> x) {
  return {log1p(x.value), chained(1 / (1 + x.value), x.tangent)};
}

template <class T>
SINTER_FN Dual<T> pow(Dual<T> base, Dual<T> exponent) {
  const T y = pow(base.value, exponent.value);
  const T along_base = chained(pow(base.value, exponent.value - 1), exponent.value);
  return {y, chained(along_base, base.tangent) + chained(chained(log(base.value), y), exponent.tangent)};
}

template <class T>
SINTER_FN Dual<T> sin(Dual<T> x) {
  return {sin(x.value), chained(cos(x.value), x.tangent)};
}

template <class T>
SINTER_FN Dual<T> cos(Dual<T> x) {
  return {cos(x.value), chained(-sin(x.value), x.tangent)};
}

template <class T>
SINTER_FN Dual<T> tanh(Dual<T> x) {
  const T y = tanh(x.value);
  return {y, chained(1 - y * y, x.tangent)};
}

template <class T>
SINTER_FN Dual<T> sigmoid(Dual<T> x) {
  const T y = sigmoid(x.value);
  return {y, chained(y * (1 - y), x.tangent)};
}

template <class T>
SINTER_FN Dual<T> normal_cdf(Dual<T> x) {
  const T density = T(0.3989422804014327) * exp(T(-0.5) * x.value * x.value);
  return {normal_cdf(x.value), chained(density, x.tangent)};
}

}  // namespace sinter::detail::math
SINTER_STRICT_FLOAT_END
