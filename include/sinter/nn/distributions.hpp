#pragma once

#include <utility>

#include "sinter/autograd/recorder.hpp"
#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/ops/functions.hpp"
#include "sinter/ops/indexing.hpp"
#include "sinter/ops/multinomial.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/ops/selection.hpp"

// A distribution evaluates its parameters once, when it is made. `log_prob` and `entropy` give expressions, which are
// tracked if a parameter is. `sample` runs at once, and gives a plain tensor.

namespace sinter {
namespace detail {

/// The tensor or the Variable that holds the value of an X.
template <class X>
using Evaluated = decltype(sinter::eval(std::declval<const X&>()));

template <int Axis>
struct PickClass : Gather<Axis, true> {
  static constexpr const char* name = "Categorical::log_prob";
  static constexpr bool counts_from_end = false;
};

template <int Rank, class X>
auto unsqueezed_to(const X& x) {
  if constexpr (X::rank < Rank) {
    return unsqueezed_to<Rank>(sinter::unsqueeze<0>(x));
  } else {
    return x;
  }
}

/// What was computed in float, as a result of type T.
template <class T, class X>
auto as_result(X x) {
  if constexpr (Half<T>) {
    return sinter::cast<T>(std::move(x));
  } else {
    return x;
  }
}

/// A parameter of a distribution as a tensor or a Variable. A number takes the type and the device of the other one.
template <class X, class Other>
auto distribution_parameter(const X& x, [[maybe_unused]] const Other& other) {
  static_assert(TensorLike<X> || TensorLike<Other>,
                "sinter: Normal needs a tensor, for its type and its device; pass scalar<float>(mean, device)");
  if constexpr (Number<X>) {
    return sinter::scalar<ValueOf<Other>>(x, other.device());
  } else {
    return sinter::eval(x);
  }
}

template <class X, class Other>
using DistributionParameter = decltype(distribution_parameter(std::declval<const X&>(), std::declval<const Other&>()));

[[gnu::noinline]] inline void check_deviation(double deviation) {
  if (!(deviation > 0)) fail<ValueError>({"Normal: stddev must be above 0, not ", deviation});
}

inline constexpr double log_sqrt_two_pi = 0.91893853320467274;

}  // namespace detail

namespace nn {

/// A choice of one class for each row of logits [batch..., classes]. A logit of minus infinity rules its class out.
template <class Logits>
class Categorical {
  using T = detail::ValueOf<Logits>;
  using LogProbabilities = decltype(detail::eval_unrounded(sinter::log_softmax(std::declval<const Logits&>())));
  static constexpr int batch_rank = Logits::rank - 1;

 public:
  template <detail::TensorLike X>
  explicit Categorical(const X& scores) : logits(detail::eval_unrounded(sinter::log_softmax(scores))) {}

  /// [batch...], of int64_t.
  auto sample() const { return sinter::multinomial(sinter::exp(sinter::detach(logits))); }

  /// Of integers from 0 to classes - 1, which broadcast with [batch...].
  template <detail::TensorLike X>
  auto log_prob(const X& classes) const {
    constexpr int rank = detail::largest({batch_rank, X::rank});
    using Pick = detail::PickClass<rank>;
    const detail::Dims batch{logits.shape().values, batch_rank};
    Shape<rank> shape;  // The gather would refuse a misfit too, but with shapes that the caller never wrote.
    detail::broadcast_shapes(Pick::name, shape.values, rank, {batch, classes.shape().dims()});
    const auto positions = detail::unsqueezed_to<rank + 1>(sinter::unsqueeze<-1>(sinter::detach(classes)));
    return detail::as_result<T>(
        sinter::squeeze<-1>(detail::gather(Pick{}, detail::unsqueezed_to<rank + 1>(logits), positions)));
  }

  /// [batch...].
  auto entropy() const {
    // A class that is ruled out would add 0 times infinity. A large finite stand-in could overflow in the gradient.
    const auto surprise = sinter::where(logits == detail::math::lowest<float>(), 0, -logits);
    return detail::as_result<T>(sinter::sum<-1>(sinter::exp(logits) * surprise));
  }

  /// The logarithms of the probabilities. They are float where the logits have 16 bits.
  LogProbabilities logits;
};

template <detail::TensorLike X>
Categorical(const X&) -> Categorical<detail::Evaluated<X>>;

/// An independent normal number for each element of mean and stddev, which broadcast. One of them may be a number.
template <class Mean, class Stddev>
class Normal {
  using T = detail::ValueOf<Mean>;
  static constexpr int batch_rank = detail::widest_rank<Mean, Stddev>;

 public:
  template <detail::TensorOrNumber M, detail::TensorOrNumber S>
  Normal(const M& centre, const S& deviation)
      : mean(detail::distribution_parameter(centre, deviation)),
        stddev(detail::distribution_parameter(deviation, centre)),
        shape_(detail::common_shape<batch_rank>("Normal", mean.shape(), stddev.shape())) {
    detail::require_real<T>();
    detail::require_elements<T, Stddev>();
    if constexpr (detail::Number<S>) detail::check_deviation(static_cast<double>(deviation));
  }

  auto sample() const {
    const auto noise = detail::draw<T>(detail::Normal<T>{}, shape_, mean.device());
    return sinter::eval(sinter::detach(mean) + sinter::detach(stddev) * noise);
  }

  /// The logarithm of the density at each element of `value`, which broadcasts with the parameters.
  template <detail::TensorOrNumber X>
  auto log_prob(const X& value) const {
    return -0.5 * sinter::square((value - mean) / stddev) - sinter::log(stddev) - detail::log_sqrt_two_pi;
  }

  auto entropy() const {
    auto entropies = sinter::broadcast_to(sinter::log(stddev) + (0.5 + detail::log_sqrt_two_pi), shape_);
    if constexpr (detail::Tracked<Mean> && !detail::Tracked<Stddev>) {
      return sinter::track(entropies);
    } else {
      return entropies;
    }
  }

  Mean mean;
  Stddev stddev;

 private:
  Shape<batch_rank> shape_;
};

template <detail::TensorOrNumber M, detail::TensorOrNumber S>
Normal(const M&, const S&) -> Normal<detail::DistributionParameter<M, S>, detail::DistributionParameter<S, M>>;

}  // namespace nn
}  // namespace sinter
