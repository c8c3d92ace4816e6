#pragma once

// Activation functions. In each functor, `slope` is dy/dx, given the input x and the result y.

#include <utility>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

/// A functor's parameter in both precisions, since a GPU can be slow to convert a double.
struct Coefficient {
  explicit Coefficient(double value) : wide(value), narrow(static_cast<float>(value)) {}
  template <class T>
  SINTER_FN T as() const {
    if constexpr (std::is_same_v<typename math::ScalarOf<T>::type, double>) {
      return wide;
    } else {
      return narrow;
    }
  }

  double wide;
  float narrow;
  float unused = 0;  // in place of padding, since functors are compared by their bytes
};

struct Relu {
  static constexpr const char* name = "relu";
  static constexpr bool ends_in_product = false;
  static constexpr Activation activation = Activation::relu;
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
#ifdef __CUDA_ARCH__
    return math::maximum(x, T(0));
#else
    return math::select(x <= T(0), T(0), x);  // one instruction fewer
#endif
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return math::select(y <= 0, T(0), T(1));
  }
  /// Stops even an infinite gradient, as that of sqrt(relu(x)).
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T y, T /*x*/) const {
    return math::select(y <= 0, T(0), gradient);
  }
};

struct LeakyRelu {
  static constexpr const char* name = "leaky_relu";
  Coefficient negative_slope;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::select(x > 0, x, negative_slope.as<T>() * x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::select(x > 0, T(1), negative_slope.as<T>());
  }
};

struct Elu {
  static constexpr const char* name = "elu";
  static constexpr bool underflows = true;
  Coefficient alpha;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::select(x > 0, x, alpha.as<T>() * math::expm1(x));
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::select(x > 0, T(1), alpha.as<T>() * math::exp(x));
  }
};

struct Sigmoid {
  static constexpr const char* name = "sigmoid";
  static constexpr bool underflows = true;
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {the_result};
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::sigmoid(x);
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T y) const {
    return y * (1 - y);
  }
};

struct Silu {
  static constexpr const char* name = "silu";
  static constexpr bool underflows = true;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return x * math::sigmoid(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    const T gate = math::sigmoid(x);
    return gate * (1 + x * (1 - gate));
  }
};

struct Softplus {
  static constexpr const char* name = "softplus";
  static constexpr bool underflows = true;
  static constexpr int linear_above = 20;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return math::select(x > T(linear_above), x, math::log1p(math::exp(x)));
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    return math::select(x > T(linear_above), T(1), math::sigmoid(x));
  }
};

struct Gelu {
  static constexpr const char* name = "gelu";
  template <class T>
  SINTER_FN T operator()(T x) const {
    return x * math::normal_cdf(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    constexpr auto density_at_zero = static_cast<T>(0.3989422804014327);
    return math::normal_cdf(x) + x * density_at_zero * math::exp(T(-0.5) * x * x);
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2u), which costs less and does not cancel for negative u.
struct GeluTanh {
  static constexpr const char* name = "gelu_tanh";
  static constexpr bool underflows = true;
  static constexpr Activation activation = Activation::gelu_tanh;
  static constexpr double linear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double cubic = 0.044715 * linear;
  template <class T>
  SINTER_FN static T gate_of(T x) {
    return math::sigmoid(x * (T(linear) + T(cubic) * (x * x)));
  }
  template <class T>
  SINTER_FN T operator()(T x) const {
    return x * gate_of(x);
  }
  template <class T>
  SINTER_FN T slope(T x, T /*y*/) const {
    const T lesser = gate_of(-math::abs(x));  // of the gate and 1 minus it, the one that has all its digits
    const T gate = math::select(x > 0, 1 - lesser, lesser);
    const T gate_slope = lesser * (1 - lesser);
    // Far from zero, the cubic overflows where the gate has long been flat.
    return gate + math::select(gate_slope == 0, T(0), gate_slope * x * (T(linear) + T(3 * cubic) * (x * x)));
  }
};

}  // namespace detail

/// max(x, 0). NaN stays NaN.
template <detail::TensorLike X>
auto relu(X&& x) {
  return detail::apply(detail::Relu{}, std::forward<X>(x));
}

/// x where it is positive, and slope * x elsewhere.
template <detail::TensorLike X>
auto leaky_relu(X&& x, double slope = 0.01) {
  return detail::apply_real(detail::LeakyRelu{detail::Coefficient(slope)}, std::forward<X>(x));
}

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
template <detail::TensorLike X>
auto elu(X&& x, double alpha = 1) {
  return detail::apply_real(detail::Elu{detail::Coefficient(alpha)}, std::forward<X>(x));
}

/// 1 / (1 + exp(-x)).
template <detail::TensorLike X>
auto sigmoid(X&& x) {
  return detail::apply_real(detail::Sigmoid{}, std::forward<X>(x));
}

/// x * sigmoid(x).
template <detail::TensorLike X>
auto silu(X&& x) {
  return detail::apply_real(detail::Silu{}, std::forward<X>(x));
}

/// log(1 + exp(x)), and x itself above 20, as in PyTorch.
template <detail::TensorLike X>
auto softplus(X&& x) {
  return detail::apply_real(detail::Softplus{}, std::forward<X>(x));
}

/// x * (1 + erf(x / sqrt(2))) / 2.
template <detail::TensorLike X>
auto gelu(X&& x) {
  return detail::apply_real(detail::Gelu{}, std::forward<X>(x));
}

/// The approximation of gelu that GPT-2 uses: x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.
template <detail::TensorLike X>
auto gelu_tanh(X&& x) {
  return detail::apply_real(detail::GeluTanh{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
