#pragma once

#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Equal : Operator {
  static constexpr const char* name = "==";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a == b;
  }
};

struct NotEqual : Operator {
  static constexpr const char* name = "!=";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a != b;
  }
};

struct Less : Operator {
  static constexpr const char* name = "<";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a < b;
  }
};

struct LessEqual : Operator {
  static constexpr const char* name = "<=";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a <= b;
  }
};

struct Greater : Operator {
  static constexpr const char* name = ">";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a > b;
  }
};

struct GreaterEqual : Operator {
  static constexpr const char* name = ">=";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return a >= b;
  }
};

struct And : Operator {
  static constexpr const char* name = "&&";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return (a != T(0)) & (b != T(0));
  }
};

struct Or : Operator {
  static constexpr const char* name = "||";
  template <class T>
  SINTER_FN bool operator()(T a, T b) const {
    return (a != T(0)) | (b != T(0));
  }
};

struct Not : Operator {
  static constexpr const char* name = "!";
  template <class T>
  SINTER_FN bool operator()(T x) const {
    return x == T(0);
  }
};

/// In 16 bits, what is compared is rounded first. So `x == 0.1` finds the 0.1 that is stored in x, and a value equals
/// itself whether or not it has been stored.
template <class T, class X>
decltype(auto) comparand(X&& x) {
  if constexpr (!Half<T>) {
    return std::forward<X>(x);
  } else if constexpr (Number<X>) {
    return T(x);
  } else if constexpr (NodeOf<X>::kind == Kind::leaf || !std::same_as<ValueOf<X>, T>) {
    return std::forward<X>(x);
  } else {
    return sinter::cast<T>(std::forward<X>(x));
  }
}

template <class Op, class A, class B>
auto compare(Op op, A&& a, B&& b) {
  using T = ElementOf<A, B>;
  return detail::apply(op, comparand<T>(std::forward<A>(a)), comparand<T>(std::forward<B>(b)));
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
auto operator==(A&& a, B&& b) {
  return detail::compare(detail::Equal{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator!=(A&& a, B&& b) {
  return detail::compare(detail::NotEqual{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator<(A&& a, B&& b) {
  return detail::compare(detail::Less{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator<=(A&& a, B&& b) {
  return detail::compare(detail::LessEqual{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator>(A&& a, B&& b) {
  return detail::compare(detail::Greater{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator>=(A&& a, B&& b) {
  return detail::compare(detail::GreaterEqual{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator&&(A&& a, B&& b) {
  return detail::compare(detail::And{}, std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
  requires detail::Operands<A, B>
auto operator||(A&& a, B&& b) {
  return detail::compare(detail::Or{}, std::forward<A>(a), std::forward<B>(b));
}

template <detail::TensorLike X>
auto operator!(X&& x) {
  return detail::apply(detail::Not{}, detail::comparand<detail::ValueOf<X>>(std::forward<X>(x)));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
