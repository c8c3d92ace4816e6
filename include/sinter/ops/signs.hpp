#pragma once

// Reading and setting signs.

#include <type_traits>
#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Sign {
  static constexpr const char* name = "sign";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  template <class T>
  SINTER_FN T operator()(T x) const {
    if constexpr (std::is_signed_v<T>) {
      return math::select(x > 0, T(1), math::select(x < 0, T(-1), T(0)));
    } else {
      return static_cast<T>(x != T(0));
    }
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(0);
  }
};

struct CopySign {
  static constexpr const char* name = "copysign";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0b01 | the_result, 0};
  template <class T>
  SINTER_FN T operator()(T a, T b) const {
    return math::copysign(a, b);
  }
  /// The result shows the sign of b even where that is -0.
  template <int I, class T>
  SINTER_FN T pullback([[maybe_unused]] T gradient, [[maybe_unused]] T y, [[maybe_unused]] T a, T /*b*/) const {
    if constexpr (I == 0) {
      const T for_positive_a = math::select(y < T(0), -gradient, gradient);
      return math::select(a == T(0), T(0), math::select(a < T(0), -for_positive_a, for_positive_a));
    } else {
      return T(0);
    }
  }
};

}  // namespace detail

/// -1, 0 or 1. NaN gives 0, as in PyTorch.
template <detail::TensorLike X>
auto sign(X&& x) {
  return detail::apply(detail::Sign{}, std::forward<X>(x));
}

/// The size of a with the sign of b, which may be that of a zero or a NaN.
template <class A, class B>
  requires detail::Operands<A, B>
auto copysign(A&& a, B&& b) {
  return detail::apply_real(detail::CopySign{}, std::forward<A>(a), std::forward<B>(b));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
