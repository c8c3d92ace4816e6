#pragma once

// The formulas, as PyTorch has them. `at` works out what is the same for all elements of a tensor, in double.

#include <limits>

#include "sinter/core/math.hpp"
#include "sinter/core/text.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

template <class C>
inline constexpr C smallest_normal = std::numeric_limits<C>::min();

/// With no gradient, an average decays until it sticks at a subnormal number, on which a CPU can be 100 times slower.
template <class C>
SINTER_FN C unless_faded(C average) {
  return math::select(math::abs(average) < smallest_normal<C>, C(0), average);
}

/// No decay leaves the gradient of an infinite value as it is.
template <class C>
SINTER_FN C with_decay(C gradient, C value, C decay) {
  return gradient + decay * math::select(decay != 0, value, C(0));
}

SINTER_FN double whole_power(double base, Index exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (base < 0x1p-60) return 0;  // 1 - power would be 1 anyway
    if (exponent % 2 == 1) power *= base;
  }
  return power;
}

/// The numbers that a rule reads. They lie in the device's memory, so that a captured step sees them change.
struct Hyperparameters {
  double lr = 0;
  /// SGD and Adam add their decay to the gradient; AdamW takes it off the value.
  double gradient_decay = 0;
  double value_decay = 0;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
};

template <bool HasMomentum>
struct SgdRule {
  static constexpr const char* name = "SGD step";
  static constexpr int states = HasMomentum ? 1 : 0;
  static constexpr bool counts_steps = false;

  template <class C>
  struct Update {
    C lr, momentum, decay;
    /// 1 or 0.
    C looks_ahead;

    SINTER_FN void operator()(C& value, C gradient, C* state) const {
      gradient = with_decay(gradient, value, decay);
      if constexpr (HasMomentum) {
        state[0] = unless_faded(momentum * state[0] + gradient);
        gradient = math::select(looks_ahead != 0, gradient + momentum * state[0], state[0]);
      }
      value -= lr * gradient;
    }
  };

  template <class C>
  SINTER_FN Update<C> at(const Hyperparameters& given, Index /*step*/) const {
    return {C(given.lr), C(given.momentum), C(given.gradient_decay), C(given.nesterov ? 1 : 0)};
  }
};

struct AdamRule {
  static constexpr const char* name = "Adam step";
  static constexpr int states = 2;
  static constexpr bool counts_steps = true;

  template <class C>
  struct Update {
    C decay, kept, new_share1, beta2, new_share2, correction2, eps, step_size;
    /// As in unless_faded, but only where eps is large enough to hide the difference.
    C faded_squares;

    SINTER_FN void operator()(C& value, C gradient, C* state) const {
      gradient = with_decay(gradient, value, decay);
      state[0] = unless_faded(state[0] + new_share1 * (gradient - state[0]));
      const C squares = beta2 * state[1] + new_share2 * gradient * gradient;
      state[1] = math::select(squares < faded_squares, C(0), squares);
      value = kept * value - step_size * (state[0] / (math::sqrt(state[1]) * correction2 + eps));
    }
  };

  /// Whether eps is too small to hide a sum of squares that is flushed to zero.
  SINTER_FN bool needs_subnormals(const Hyperparameters& given) const { return given.eps < 1e-10; }

  template <class C>
  SINTER_FN Update<C> at(const Hyperparameters& given, Index step) const {
    return {.decay = C(given.gradient_decay),
            .kept = C(1 - given.lr * given.value_decay),
            .new_share1 = C(1 - given.beta1),
            .beta2 = C(given.beta2),
            .new_share2 = C(1 - given.beta2),
            .correction2 = C(1 / math::sqrt(1 - whole_power(given.beta2, step))),
            .eps = C(given.eps),
            .step_size = C(given.lr / (1 - whole_power(given.beta1, step))),
            .faded_squares = needs_subnormals(given) ? C(0) : smallest_normal<C>};
  }
};

/// Divides gradients by a number on the device, which is their norm or the scale of the loss. Clipping and unscaling
/// are one rule, so that a program compiles one kernel for both.
struct ShrinkRule {
  static constexpr const char* name = "clip or unscale the gradients";
  static constexpr int states = 0;

  bool clips;
  /// Only for clipping.
  double max_norm;

  template <class C>
  struct Update {
    C scale;
    SINTER_FN void operator()(C& value, C /*gradient*/, C* /*state*/) const { value *= scale; }
  };

  /// The reciprocal of the largest scales is a subnormal float.
  SINTER_FN bool needs_subnormals(double divisor) const { return !clips && divisor > 0x1p126; }

  template <class C>
  SINTER_FN Update<C> at(double divisor, Index /*step*/) const {
    return {C(clips ? math::minimum(max_norm / (divisor + 1e-6), 1.0) : 1 / divisor)};
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
