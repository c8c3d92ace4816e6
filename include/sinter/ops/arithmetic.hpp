#pragma once

#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

/// The type in which T's arithmetic wraps instead of being undefined.
template <class T>
using Modular = typename std::conditional_t<Integer<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

struct Add : Operator {
  static constexpr const char* name = "+";
  static constexpr Algebra algebra = Algebra::sum;
  static constexpr unsigned reads[] = {0, 0};
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Modular<T>>(a) + static_cast<Modular<T>>(b));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T /*a*/, T /*b*/) const {
    return gradient;
  }
};

struct Subtract : Operator {
  static constexpr const char* name = "-";
  static constexpr Algebra algebra = Algebra::difference;
  static constexpr unsigned reads[] = {0, 0};
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Modular<T>>(a) - static_cast<Modular<T>>(b));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T /*a*/, T /*b*/) const {
    return I == 0 ? gradient : -gradient;
  }
};

struct Multiply : Operator {
  static constexpr const char* name = "*";
  static constexpr Algebra algebra = Algebra::product;
  static constexpr unsigned reads[] = {0b10, 0b01};
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    if constexpr (std::same_as<T, bool>) {
      return a & b;
    } else if constexpr (std::is_floating_point_v<T>) {
      return math::product(a, b);
    } else {
      return static_cast<T>(static_cast<Modular<T>>(a) * static_cast<Modular<T>>(b));
    }
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T a, T b) const {
    return gradient * (I == 0 ? b : a);
  }
};

struct Divide : Operator {
  static constexpr const char* name = "/";
  static constexpr Algebra algebra = Algebra::quotient;
  static constexpr unsigned reads[] = {0b10, 0b10 | the_result};
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return math::quotient(a, b);
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T y, T /*a*/, T b) const {
    return I == 0 ? gradient / b : -gradient * (y / b);
  }
};

struct Negate : Operator {
  static constexpr const char* name = "-";
  static constexpr Algebra algebra = Algebra::negation;
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return static_cast<T>(-static_cast<Modular<T>>(x));
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(-1);
  }
};

template <class T>
constexpr void require_signed_arithmetic() {
  static_assert(!std::same_as<T, bool>, "sinter: bool has no minus; use ! or !=, or convert with cast<int32_t>(x)");
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
auto operator+(A&& a, B&& b) {
  return detail::apply(detail::Add{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator-(A&& a, B&& b) {
  detail::require_signed_arithmetic<detail::ElementOf<A, B>>();
  return detail::apply(detail::Subtract{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator*(A&& a, B&& b) {
  return detail::apply(detail::Multiply{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator/(A&& a, B&& b) {
  static_assert(detail::Real<detail::ElementOf<A, B>>,
                "sinter: / needs floating-point elements; convert with cast<float>(x)");
  return detail::apply(detail::Divide{}, std::forward<A>(a), std::forward<B>(b));
}

template <detail::TensorLike X>
auto operator-(X&& x) {
  detail::require_signed_arithmetic<detail::ValueOf<X>>();
  return detail::apply(detail::Negate{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
