#pragma once

#include <cstdint>
#include <limits>

#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/reducers.hpp"

// Running sums and products. A scan's reducer is as in ops/reducers.hpp, and is finished after every element.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <class T>
struct RunningSum : Sum<T> {
  static constexpr const char* name = "cumsum";
};

template <class T>
struct RunningProduct : Product<T> {
  static constexpr const char* name = "cumprod";
};

/// A scan multiplies runs of elements apart from what comes before them, and such a run can overflow or vanish where no
/// result does: in [0, 1e30, 1e30] that would turn the last 0 into NaN. So the state keeps its exponent by itself.
template <std::floating_point T>
struct RunningProduct<T> {
  static constexpr const char* name = "cumprod";

  using type = T;
  /// A mantissa whose magnitude is in [1, 2), or that is 0, infinite or NaN; and a power of two.
  using State = Pack<T, std::int32_t>;

  SINTER_FN static State identity() { return pack(T(1), std::int32_t{0}); }
  SINTER_FN static State add(State state, T x) { return merge(state, split(x)); }

  SINTER_FN static State merge(State a, State b) {
    const T product = at<0>(a) * at<0>(b);
    const bool carries = math::abs(product) >= 2;
    return pack(math::select(carries, product / 2, product),
                within(at<1>(a) + at<1>(b) + static_cast<std::int32_t>(carries), largest_exponent));
  }

  /// Two factors reach every exponent of T, and only the second one rounds.
  SINTER_FN static T finish(State state, Index /*count*/) {
    const std::int32_t exponent = within(at<1>(state), 2 * (bias - 1));
    // A product that has vanished is multiplied by 0, as an underflow is slow on x86.
    const bool has_vanished = (exponent < -bias - fraction_bits) & math::isfinite(at<0>(state));
    return at<0>(state) * power_of_two(exponent / 2) *
           math::select(has_vanished, T(0), power_of_two(exponent - exponent / 2));
  }

 private:
  using Bits = math::Bits<T>;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  static constexpr std::int32_t bias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr std::int32_t exponent_mask = 2 * bias + 1;
  static constexpr T smallest_normal = std::numeric_limits<T>::min();
  /// Two of these can be added without overflow.
  static constexpr std::int32_t largest_exponent = 1 << 29;

  SINTER_FN static std::int32_t within(std::int32_t value, std::int32_t limit) {
    return value < -limit ? -limit : value > limit ? limit : value;
  }

  SINTER_FN static T power_of_two(std::int32_t exponent) {
    return math::from_bits<T>(static_cast<Bits>(exponent + bias) << fraction_bits);
  }

  SINTER_FN static State split(T x) {
    const std::int32_t lift = math::select(math::abs(x) < smallest_normal, fraction_bits, 0);  // of a subnormal number
    const Bits bits = math::to_bits(x * power_of_two(lift));
    const std::int32_t field = static_cast<std::int32_t>(bits >> fraction_bits) & exponent_mask;
    const bool is_number = (field != 0) & (field != exponent_mask);
    const T mantissa = math::from_bits<T>((bits & ~(Bits{exponent_mask} << fraction_bits)) | math::to_bits(T(1)));
    return pack(math::select(is_number, mantissa, x), math::select(is_number, field - bias - lift, 0));
  }
};

/// What both scans declare. Axis counts from the end. stages/scan.hpp has the lowering.
template <class Reducer, int Axis, bool IsReverse>
struct Scan {
  using reducer = Reducer;
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = Reducer::name;
  static constexpr bool takes_map_after = true;
  static constexpr int axis = Axis;
  static constexpr bool is_reverse = IsReverse;
};

template <class Op>
concept IsScan = std::derived_from<Op, Scan<typename Op::reducer, Op::axis, Op::is_reverse>>;

template <IsScan Op, class X>
auto scan(Op op, X&& x) {
  using T = ValueOf<X>;
  using Total = typename Op::reducer::type;
  return make_node<std::conditional_t<std::same_as<Total, Computed<T>>, T, Total>>(Op::name, op, x.shape(),
                                                                                   std::forward<X>(x));
}

/// T is the type in which elements are computed.
template <class T, int Axis, bool IsReverse = false>
struct Cumsum : Scan<RunningSum<T>, Axis, IsReverse> {
  static constexpr unsigned reads[] = {0};

  /// An element goes into its own result and into all later ones.
  template <int I>
  static auto pullback(const auto& gradient, const auto& /*y*/, const auto& /*x*/) {
    return scan(Cumsum<T, Axis, !IsReverse>{}, gradient);
  }
};

/// The slope of a product along one factor is the product of the others, which dividing by that factor gives unless it
/// is 0. Only the first zero has a slope, since every later one is multiplied by it.
template <class T, int Axis>
struct Cumprod : Scan<RunningProduct<T>, Axis, false> {
  static constexpr unsigned reads[] = {0b1};

  struct OneForFirstZero {
    SINTER_FN T operator()(T x, Index zeros) const { return math::select((x == 0) & (zeros == 1), T(1), x); }
  };
  /// A result that has no gradient adds nothing, even where it has overflowed.
  struct Term {
    SINTER_FN T operator()(T g, T product) const { return math::select(g == 0, T(0), g * product); }
  };
  struct TermBeforeZero {
    SINTER_FN T operator()(T g, T product, Index zeros) const {
      return math::select(zeros == 0, Term{}(g, product), T(0));
    }
  };
  struct Slope {
    static constexpr const char* name = "cumprod_pullback";
    SINTER_FN T operator()(T sum_before_zero, T sum_past_zero, T x, Index zeros) const {
      return math::select(zeros == 0, sum_before_zero / x, math::select((x == 0) & (zeros == 1), sum_past_zero, T(0)));
    }
  };

  template <int I>
  static auto pullback(const auto& gradient, const auto& /*y*/, const auto& x) {
    constexpr Cumsum<T, Axis, true> sum_from_here_on;
    const auto zeros_so_far = scan(Cumsum<bool, Axis>{}, x == 0);
    const auto product = scan(Cumprod{}, map_nodes<T>(OneForFirstZero{}, x, zeros_so_far));
    return map_nodes<T>(Slope{},
                        scan(sum_from_here_on, map_nodes<T>(TermBeforeZero{}, gradient, product, zeros_so_far)),
                        scan(sum_from_here_on, map_nodes<T>(Term{}, gradient, product)), x, zeros_so_far);
  }
};

}  // namespace detail

/// Each element is the sum of those up to it along the axis. Of integers and bool, int64_t.
template <int Axis, detail::TensorLike X>
auto cumsum(X&& x) {
  using Op = detail::Cumsum<detail::Computed<detail::ValueOf<X>>, detail::axis_from_end<Axis, X>>;
  return detail::scan(Op{}, std::forward<X>(x));
}

/// Each element is the product of those up to it along the axis. Of integers and bool, int64_t.
template <int Axis, detail::TensorLike X>
auto cumprod(X&& x) {
  using Op = detail::Cumprod<detail::Computed<detail::ValueOf<X>>, detail::axis_from_end<Axis, X>>;
  return detail::scan(Op{}, std::forward<X>(x));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
