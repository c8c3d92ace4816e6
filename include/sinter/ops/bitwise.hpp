#pragma once

// Operations on the bits of integers. On bool they are those of logic, as in PyTorch.

#include <concepts>
#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct BitAnd : Operator {
  static constexpr const char* name = "&";
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return static_cast<T>(a & b);
  }
};

struct BitOr : Operator {
  static constexpr const char* name = "|";
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return static_cast<T>(a | b);
  }
};

struct BitXor : Operator {
  static constexpr const char* name = "^";
  static constexpr bool wraps = true;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return static_cast<T>(a ^ b);
  }
};

struct BitNot : Operator {
  static constexpr const char* name = "~";
  template <class T>
  SINTER_FN T operator()(T x) const {
    if constexpr (std::same_as<T, bool>) {
      return !x;
    } else {
      return static_cast<T>(~x);
    }
  }
};

template <class Op, class... Xs>
auto apply_to_bits(Op op, Xs&&... xs) {
  static_assert(!Real<ElementOf<Xs...>>,
                "sinter: & | ^ and ~ take integers or bool; put each comparison in brackets, as in (x > 0) & (x < 1), "
                "and write pow(x, y) for a power");
  return detail::apply(op, std::forward<Xs>(xs)...);
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
auto operator&(A&& a, B&& b) {
  return detail::apply_to_bits(detail::BitAnd{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator|(A&& a, B&& b) {
  return detail::apply_to_bits(detail::BitOr{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator^(A&& a, B&& b) {
  return detail::apply_to_bits(detail::BitXor{}, std::forward<A>(a), std::forward<B>(b));
}

template <detail::TensorLike X>
auto operator~(X&& x) {
  return detail::apply_to_bits(detail::BitNot{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
