#pragma once

#include <cstdint>

#include "sinter/ops/elementwise.hpp"
#include "sinter/ops/views.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct RopeOptions {
  /// Pair i turns by position / base^(2i / width) radians.
  double base = 10000;
  /// Whether pair i is columns 2i and 2i + 1, and not i and i + width / 2.
  bool interleaved = false;
};

/// Gives one element of a pair that has been turned. The angle is a double, because a float would be off by a
/// thousandth of a radian from position 16,384 on.
struct Rotation {
  static constexpr const char* name = "rope";

  template <class T, class I>
  SINTER_FN T operator()(T x, T partner, I position, Index own_column) const {
    const auto column = static_cast<std::int32_t>(own_column);
    const std::int32_t other = partner_of(column, distance);
    const bool is_first = column < other;
    const std::int32_t pair = math::select(distance == 1, column >> 1, math::select(is_first, column, other));
    const double exponent = pair * log_of_ratio;
    const double frequency = std::same_as<T, double> ? math::exp(exponent) : math::branch_free::moderate_exp(exponent);
    const double angle = math::whole_number(position) * frequency;
    const auto [sine, cosine] = math::sine_and_cosine<T>(angle);
    return x * cosine + partner * (sine * static_cast<T>(math::select(is_first, -direction, direction)));
  }

  Rotation undone() const { return {log_of_ratio, distance, -direction}; }

  /// Of the frequencies of two neighbouring pairs.
  double log_of_ratio;
  /// Between the two columns of a pair.
  std::int32_t distance;
  /// 1 or -1.
  std::int32_t direction;
};

/// Its operands are x, and the positions with a last axis of size 1. stages/rope.hpp binds it, and
/// autograd/rope_rule.hpp has its gradient.
struct Rope {
  static constexpr Kind kind = Kind::gather;
  static constexpr const char* name = "rope";
  static constexpr bool binds_itself = true;
  Rotation rotation;
};

inline Rotation checked_rotation(Dims x, Dims positions, RopeOptions options) {
  const Index width = x.values[x.rank - 1];
  const Dims rows{x.values, x.rank - 1};
  if (width % 2 != 0) fail<ShapeError>({"rope: it turns pairs of columns, so the last axis must be even: ", x});
  if (!broadcasts_to(positions, rows)) {
    fail<ShapeError>({"rope: the positions must broadcast to the axes before the last: ", positions, " to ", rows});
  }
  if (!math::isfinite(options.base) || options.base <= 0) {
    fail<ValueError>({"rope: the base must be positive and finite, not ", options.base});
  }
  const auto pairs = static_cast<std::int32_t>(width > 0 ? width / 2 : 1);
  return {-math::library::log(options.base) / pairs, options.interleaved ? 1 : pairs, 1};
}

}  // namespace detail

/// The rotary embedding of x, which is [..., length, width], at integer positions that broadcast to [..., length].
template <detail::TensorLike X, detail::TensorLike P>
auto rope(X&& x, P&& positions, detail::RopeOptions options = {}) {
  detail::require_real<detail::ValueOf<X>>();
  static_assert(detail::Integer<detail::ValueOf<P>>,
                "sinter: the positions of rope must be integers; convert them with cast<int64_t>(x)");
  static_assert(detail::rank_of<P> < detail::rank_of<X>,
                "sinter: the positions of rope broadcast to the axes of x before the last, so they need fewer axes");
  const detail::Rope op{detail::checked_rotation(x.shape().dims(), positions.shape().dims(), options)};
  return detail::make_node<detail::ValueOf<X>>("rope", op, x.shape(), std::forward<X>(x),
                                               sinter::unsqueeze<-1>(std::forward<P>(positions)));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
