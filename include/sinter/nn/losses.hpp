#pragma once

#include <utility>

#include "sinter/ops/reductions.hpp"

// Each loss is the mean over all elements, or with a last argument `unreduced` those elements. They take tensors,
// expressions and Variables alike.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <bool Reduces>
struct LossReduction {};

struct BinaryCrossEntropy {
  static constexpr const char* name = "binary_cross_entropy";
  static constexpr unsigned reads[] = {0b11, 0b01};

  /// The floor keeps a certain and wrong answer finite, as in PyTorch.
  template <class T>
  SINTER_FN static T floored(T logarithm) {
    return math::maximum(logarithm, T(-100));
  }
  template <class T>
  SINTER_FN T operator()(T p, T target) const {
    return (target - 1) * floored(math::log1p(-p)) - target * floored(math::log(p));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T p, [[maybe_unused]] T target) const {
    if constexpr (I == 0) {
      return gradient * (p - target) / math::maximum((1 - p) * p, T(1e-12));
    } else {
      return gradient * (floored(math::log1p(-p)) - floored(math::log(p)));
    }
  }
};

struct BinaryCrossEntropyWithLogits {
  static constexpr const char* name = "binary_cross_entropy_with_logits";
  static constexpr bool underflows = true;
  static constexpr unsigned reads[] = {0b11, 0b01};

  template <class T>
  SINTER_FN T operator()(T logit, T target) const {
    return logit * math::select(logit > 0, 1 - target, -target) + math::log1p(math::exp(-math::abs(logit)));
  }
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, T logit, T target) const {
    return gradient * (I == 0 ? math::sigmoid(logit) - target : -logit);
  }
};

/// [n, 1] against [n] would broadcast to [n, n], and train on the wrong loss.
template <class P, class Y>
void check_loss_target(const char* operation, const P& prediction, const Y& target) {
  require_real<ValueOf<P>>();
  if (broadcasts_to(target.shape().dims(), prediction.shape().dims())) return;
  fail<ShapeError>({operation, ": the target must have the prediction's shape, or broadcast to it: prediction ",
                    prediction.shape().dims(), ", target ", target.shape().dims(), ". Use squeeze or unsqueeze"});
}

template <bool Reduces, class E>
auto reduced_loss(E losses) {
  if constexpr (Reduces) {
    return sinter::mean(std::move(losses));
  } else {
    return losses;
  }
}

}  // namespace detail

inline constexpr detail::LossReduction<false> unreduced{};

template <detail::TensorLike P, detail::TensorLike Y, bool Reduces = true>
auto mse_loss(P&& prediction, Y&& target, detail::LossReduction<Reduces> /*unreduced*/ = {}) {
  detail::check_loss_target("mse_loss", prediction, target);
  return detail::reduced_loss<Reduces>(sinter::square(std::forward<P>(prediction) - std::forward<Y>(target)));
}

template <detail::TensorLike P, detail::TensorLike Y, bool Reduces = true>
auto l1_loss(P&& prediction, Y&& target, detail::LossReduction<Reduces> /*unreduced*/ = {}) {
  detail::check_loss_target("l1_loss", prediction, target);
  return detail::reduced_loss<Reduces>(sinter::abs(std::forward<P>(prediction) - std::forward<Y>(target)));
}

/// Of probabilities. Each logarithm is at least -100; a probability outside [0, 1] gives NaN.
template <detail::TensorLike P, detail::TensorLike Y, bool Reduces = true>
auto binary_cross_entropy(P&& probability, Y&& target, detail::LossReduction<Reduces> /*unreduced*/ = {}) {
  detail::check_loss_target(detail::BinaryCrossEntropy::name, probability, target);
  return detail::reduced_loss<Reduces>(
      detail::apply(detail::BinaryCrossEntropy{}, std::forward<P>(probability), std::forward<Y>(target)));
}

/// The same of sigmoid(logit), without its loss of digits.
template <detail::TensorLike P, detail::TensorLike Y, bool Reduces = true>
auto binary_cross_entropy_with_logits(P&& logit, Y&& target, detail::LossReduction<Reduces> /*unreduced*/ = {}) {
  detail::check_loss_target(detail::BinaryCrossEntropyWithLogits::name, logit, target);
  return detail::reduced_loss<Reduces>(
      detail::apply(detail::BinaryCrossEntropyWithLogits{}, std::forward<P>(logit), std::forward<Y>(target)));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
