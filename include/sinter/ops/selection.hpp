#pragma once

#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Where {
  static constexpr const char* name = "where";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0, 0b001, 0b001};
  template <class T>
  SINTER_FN T operator()(bool condition, T a, T b) const {
    return math::select(condition, a, b);
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, bool condition, T /*a*/, T /*b*/) const {
    return I == 1 ? math::select(condition, gradient, T(0)) : math::select(condition, T(0), gradient);
  }
};

template <bool Larger>
struct Extremum {
  static constexpr const char* name = Larger ? "maximum" : "minimum";
  static constexpr bool ends_in_product = false;
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return Larger ? math::maximum(a, b) : math::minimum(a, b);
  }
  /// Equal operands share the gradient.
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T a, T b) const {
    const bool loses = Larger == (I == 0) ? a < b : b < a;
    return math::select(loses, T(0), math::select(a == b, gradient / 2, gradient));
  }
};

struct Clamp {
  static constexpr const char* name = "clamp";
  static constexpr bool ends_in_product = false;
  template <class T>
  SINTER_FN T operator()(T x, T low, T high) const {
    return math::minimum(math::maximum(x, low), high);
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T x, T low, T high) const {
    if constexpr (I == 0) {
      return math::select((x >= low) & (x <= high), gradient, T(0));
    } else if constexpr (I == 1) {
      return math::select((x < low) & (low < high), gradient, T(0));
    } else {
      return math::select((x > high) | (high < low), gradient, T(0));
    }
  }
};

/// The element type that two bare numbers take, as in PyTorch.
template <class N>
using DefaultElement =
    std::conditional_t<std::same_as<N, bool>, bool, std::conditional_t<std::is_integral_v<N>, Index, float>>;

}  // namespace detail

/// a where the condition holds, and b elsewhere.
template <detail::TensorLike C, detail::TensorOrNumber A, detail::TensorOrNumber B>
auto where(C&& condition, A&& a, B&& b) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  static_assert(std::same_as<ValueOf<C>, bool>, "sinter: the condition of where must be bool; compare it, as in x > 0");
  const auto make = [&]<class T>(std::type_identity<T>) {
    require_elements<T, A, B>();
    return map_nodes<T>(Where{}, std::forward<C>(condition), operand<T, Where>(std::forward<A>(a)),
                        operand<T, Where>(std::forward<B>(b)));
  };
  if constexpr (Number<A> && Number<B>) {
    return make(std::type_identity<DefaultElement<std::common_type_t<A, B>>>{});
  } else {
    return make(std::type_identity<ElementOf<A, B>>{});
  }
}

/// The larger of the two; NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
auto maximum(A&& a, B&& b) {
  return detail::apply(detail::Extremum<true>{}, std::forward<A>(a), std::forward<B>(b));
}

/// The smaller of the two; NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
auto minimum(A&& a, B&& b) {
  return detail::apply(detail::Extremum<false>{}, std::forward<A>(a), std::forward<B>(b));
}

/// minimum(maximum(x, low), high).
template <detail::TensorLike X, detail::TensorOrNumber Low, detail::TensorOrNumber High>
auto clamp(X&& x, Low&& low, High&& high) {
  return detail::apply(detail::Clamp{}, std::forward<X>(x), std::forward<Low>(low), std::forward<High>(high));
}

/// Or else std::clamp would be the better match, wherever that is in scope.
template <class T, int Rank, class Device>
auto clamp(const Tensor<T, Rank, Device>& x, const Tensor<T, Rank, Device>& low, const Tensor<T, Rank, Device>& high) {
  return detail::apply(detail::Clamp{}, x, low, high);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
