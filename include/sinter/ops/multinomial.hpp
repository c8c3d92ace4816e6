#pragma once

#include <cstdint>

#include "sinter/core/bad_elements.hpp"
#include "sinter/expr/generated.hpp"
#include "sinter/ops/reductions.hpp"

// A draw is a race: each element waits for an exponential time, at the rate of its weight, and the first to arrive
// wins. That is one reduction, and as it sums no weights, no rounding can hand the draw to a weight of zero.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

/// The logarithm of an element's speed: minus infinity for a weight of zero, and NaN for one that is refused.
struct RaceSpeed {
  static constexpr const char* name = "race";

  template <class T>
  SINTER_FN T operator()(T weight, std::uint32_t word) const {
    // Short waits decide the race, so the uniform number is finest near 0. It is neither 0 nor 1.
    constexpr float below_one = 1 - 0x1p-24F;
    const float rounded = static_cast<float>(static_cast<std::int32_t>(word >> 1U)) * 0x1p-31F + 0x1p-32F;
    const float wait = -math::log1p(-math::select(rounded < 1, rounded, below_one));
    const T speed = math::log(weight) - static_cast<T>(math::log(wait));
    return math::select(math::isfinite(weight), speed, math::quiet_nan<T>());
  }
};

/// The position of the highest speed, or else the reason why there is none.
template <class T>
struct RaceWinner : PositionOfExtreme<T, true> {
  static constexpr const char* name = "multinomial";

  SINTER_FN static Index finish(Pack<T, Index> state, Index /*count*/) {
    const T speed = at<0>(state);
    if (math::isfinite(speed)) return at<1>(state);
    return math::isnan(speed) ? Index{weight_out_of_range} : Index{all_weights_zero};
  }
};

/// Each back end specialises it, with `static void run(const Tensor<Index, 1, Device>& draws)`, which reports the first
/// row that has no draw.
template <class Device>
struct DrawCheck;

}  // namespace detail

/// Draws one position along the last axis for each row, with probabilities in proportion to the weights. It runs at
/// once, and gives a tensor of int64_t without that axis.
template <detail::TensorLike X>
auto multinomial(const X& weights) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  require_real<ValueOf<X>>();
  static_assert(X::rank > 0, "sinter: multinomial draws along the last axis, so it needs one; add it with unsqueeze");
  const auto words = random_words(weights.shape(), weights.device());
  const auto speeds = map_nodes<Computed<ValueOf<X>>>(RaceSpeed{}, as_node(weights), as_node(words));
  auto draws = Evaluator<DeviceOf<X>>::evaluate(reduce_with_positions<RaceWinner, false, -1>(speeds));
  DrawCheck<DeviceOf<X>>::run(flattened(draws));
  return draws;
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
