#pragma once

#include "sinter/ops/reductions.hpp"
#include "sinter/ops/views.hpp"

// A named row operation works along the last axis. `over_row` gives its formula (see ops/row_program.hpp), which both
// back ends run as one stage. Its first `row_operands` operands, one unless it says so, are rows that any pass may
// read; the others only enter the result.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct ShiftedExp {
  static constexpr bool underflows = true;
  static constexpr bool ends_in_product = false;  // Only its own row operation reads it.

  template <class T>
  SINTER_FN T operator()(T x, T largest) const {
    return math::decay(x - largest);
  }
};

struct Reciprocal {
  template <class T>
  SINTER_FN T operator()(T x) const {
    return T(1) / x;
  }
};

/// A maximum that passes over NaN, which is quicker. The NaN still reaches every result, through the sum.
template <class T>
struct LargestNumber : Max<T> {
  SINTER_FN static Pack<T> add(Pack<T> state, T x) { return pack(x > at<0>(state) ? x : at<0>(state)); }
  SINTER_FN static Pack<T> merge(Pack<T> a, Pack<T> b) { return add(a, at<0>(b)); }
};

/// The sum of exp(x - largest), where the fold before it is the LargestNumber of the same x. A back end may therefore
/// find both in one pass.
template <class T>
struct SumOfPowers : Sum<T> {
  using folds_as = Sum<T>;
  static constexpr bool follows_largest = true;
};

struct Softmax {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "softmax";
  static constexpr unsigned reads[] = {the_result};

  template <class T>
  static auto over_row(row::Row<0, T> x) {
    const auto largest = row::reduce<LargestNumber<T>>(x);
    const auto powers = row::keep(row::apply(ShiftedExp{}, x, largest));
    const auto total = row::reduce<SumOfPowers<T>>(powers);
    const auto scale = row::once(row::apply(Reciprocal{}, total));
    return row::program(largest, powers, total, scale, powers * scale);
  }

  template <int I, class G, class Y, class X>
  static auto pullback(const G& gradient, const Y& y, const X& /*x*/) {
    return y * (gradient - sinter::sum<-1>(gradient * y, keepdims));
  }
};

struct LogSoftmax {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "log_softmax";
  static constexpr unsigned reads[] = {the_result};

  template <class T>
  struct LogOfSum : SumOfPowers<T> {
    SINTER_FN static T finish(Pack<T> state, Index /*count*/) { return math::log(at<0>(state)); }
  };

  template <class T>
  static auto over_row(row::Row<0, T> x) {
    const auto largest = row::reduce<LargestNumber<T>>(x);
    const auto log_total = row::reduce<LogOfSum<T>>(row::apply(ShiftedExp{}, x, largest));
    return row::program(largest, log_total, x - largest - log_total);
  }

  template <int I, class G, class Y, class X>
  static auto pullback(const G& gradient, const Y& y, const X& /*x*/) {
    return gradient - sinter::exp(y) * sinter::sum<-1>(gradient, keepdims);
  }
};

template <class T>
struct InverseDeviation {
  T eps;
  SINTER_FN T operator()(T variance) const { return math::rsqrt(variance + eps); }
};

/// autograd/norm_rules.hpp has the gradients of the two norms.
struct LayerNorm {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "layer_norm";
  double eps;

  template <class T, class Weight, class Bias>
  auto over_row(row::Row<0, T> x, Weight weight, Bias bias) const {
    const auto mean = row::reduce<Mean<T>>(x);
    const auto variance = row::reduce<MeanSquare<T, 0>>(x - mean);
    const auto scale = row::once(row::apply(InverseDeviation<T>{static_cast<T>(eps)}, variance));
    return row::program(mean, variance, scale, (x - mean) * scale * weight + bias);
  }
};

struct RmsNorm {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "rms_norm";
  double eps;

  template <class T, class Weight>
  auto over_row(row::Row<0, T> x, Weight weight) const {
    const auto mean_square = row::reduce<MeanSquare<T, 0>>(x);
    const auto scale = row::once(row::apply(InverseDeviation<T>{static_cast<T>(eps)}, mean_square));
    return row::program(mean_square, scale, x * scale * weight);
  }
};

[[gnu::noinline]] inline void check_row_parameter(const char* operation, Dims x, Dims parameter) {
  if (parameter.values[0] == x.values[x.rank - 1]) return;
  fail<ShapeError>({operation, ": weight and bias must be as long as the last axis: ", parameter, " for ", x});
}

template <class Op, class X, class... Parameters>
auto row_operation(Op op, X&& x, Parameters&&... parameters) {
  require_real<ValueOf<X>>();
  require_same_element<X, Parameters...>();
  static_assert(rank_of<X> >= 1, "sinter: this operation works along an axis, so it needs one; add it with unsqueeze");
  static_assert(((rank_of<Parameters> == 1) && ...), "sinter: a norm's weight and bias have rank 1; reshape them");
  (check_row_parameter(Op::name, x.shape().dims(), parameters.shape().dims()), ...);
  return make_node<ValueOf<X>>(Op::name, op, x.shape(), std::forward<X>(x), std::forward<Parameters>(parameters)...);
}

template <int Axis, class Op, class X>
auto along_axis(Op op, X&& x) {
  if constexpr (checked_axis<Axis, rank_of<X>>() == rank_of<X> - 1) {
    return row_operation(op, std::forward<X>(x));
  } else {
    return sinter::transpose<Axis, -1>(row_operation(op, sinter::transpose<Axis, -1>(std::forward<X>(x))));
  }
}

[[gnu::noinline]] inline double checked_eps(const char* operation, double eps) {
  if (!(eps >= 0)) fail<ValueError>({operation, ": eps cannot be negative or NaN: ", eps});
  return eps;
}

/// PyTorch's default for rms_norm: the spacing of the computed type at 1.
template <class T>
inline constexpr double default_rms_eps = std::same_as<T, double> ? 0x1p-52 : 0x1p-23;

}  // namespace detail

template <int Axis = -1, detail::TensorLike X>
auto softmax(X&& x) {
  return detail::along_axis<Axis>(detail::Softmax{}, std::forward<X>(x));
}

template <int Axis = -1, detail::TensorLike X>
auto log_softmax(X&& x) {
  return detail::along_axis<Axis>(detail::LogSoftmax{}, std::forward<X>(x));
}

/// (x - mean) / sqrt(biased_var + eps) * weight + bias, along the last axis.
template <detail::TensorLike X, detail::TensorLike W, detail::TensorLike B>
auto layer_norm(X&& x, W&& weight, B&& bias, double eps = 1e-5) {
  return detail::row_operation(detail::LayerNorm{detail::checked_eps("layer_norm", eps)}, std::forward<X>(x),
                               std::forward<W>(weight), std::forward<B>(bias));
}

/// x / sqrt(mean(square(x)) + eps) * weight, along the last axis.
template <detail::TensorLike X, detail::TensorLike W>
auto rms_norm(X&& x, W&& weight, double eps = detail::default_rms_eps<detail::ValueOf<X>>) {
  return detail::row_operation(detail::RmsNorm{detail::checked_eps("rms_norm", eps)}, std::forward<X>(x),
                               std::forward<W>(weight));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
