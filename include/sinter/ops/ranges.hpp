#pragma once

// Tensors whose elements follow from their positions. Fractions are computed in double and rounded once, so no error
// grows along a range.

#include <cstdint>
#include <limits>

#include "sinter/expr/generated.hpp"
#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/elementwise.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

/// `first + i * step` at position i, as an Index or a double.
template <class Wide>
struct Progression {
  static constexpr const char* name = "arange";
  SINTER_FN Wide operator()(Index i) const {
    if constexpr (std::same_as<Wide, double>) {
      return first + math::product(math::whole_number(i), step);
    } else {  // The product alone may overflow.
      return static_cast<Index>(math::to_bits(first) + math::to_bits(i) * math::to_bits(step));
    }
  }

  Wide first;
  Wide step;
};

/// Each half counts from its own end, so that both ends are exact.
struct Interpolation {
  static constexpr const char* name = "linspace";
  SINTER_FN double operator()(Index i) const {
    const bool is_in_first_half = i == 0 || i < count / 2;
    const Index steps = math::select(is_in_first_half, i, i - (count - 1));
    return math::select(is_in_first_half, first, last) + math::product(math::whole_number(steps), step);
  }

  double first;
  double last;
  double step;
  Index count;
};

template <class T, class Op, class Device>
Tensor<T, 1, Device> tabulated(const Op& op, Index count, Device device) {
  const Shape<1> shape{{count}};
  Tensor result = allocate<T>(Op::name, shape, device);
  result.assign(sinter::cast<T>(map_nodes<decltype(op(0))>(op, positions(shape, Shape<1>{{1}}, device))));
  return result;
}

/// How many steps from `begin` stay before `end`.
template <class Wide>
Index range_length(Wide begin, Wide end, Wide step) {
  const auto refuse = [&](const char* rule) {
    fail<ValueError>({"arange: ", rule, ", but this goes from ", begin, " to ", end, " in steps of ", step});
  };
  if (!math::isfinite(begin) || !math::isfinite(end)) refuse("the bounds must be finite");
  if (math::isnan(step) || step == 0 || (step > 0 ? end < begin : end > begin)) refuse("the step must lead to the end");
  if (begin == end) return 0;

  constexpr Index longest = Index{1} << 51U;  // what math::whole_number takes, and more than any memory holds
  if constexpr (std::same_as<Wide, double>) {
    const double length = -math::floor((begin - end) / step);
    if (length <= longest) return static_cast<Index>(length);
  } else {
    const auto distance = math::to_bits(math::maximum(begin, end)) - math::to_bits(math::minimum(begin, end));
    const auto further = (distance - 1) / math::to_bits(math::abs(step));
    if (further < longest) return static_cast<Index>(further) + 1;
  }
  fail<ShapeError>({"arange: too many elements from ", begin, " to ", end, " in steps of ", step});
}

/// Refuses an integer from which on T has gaps.
template <class T>
void require_no_gaps_up_to(const char* operation, Index number) {
  if constexpr (Real<T>) {
    constexpr int digits = Half<T> ? (std::same_as<T, float16> ? 11 : 8) : std::numeric_limits<T>::digits;
    if (number >= -(Index{1} << digits) && number <= Index{1} << digits) return;
    fail<ValueError>({operation, ": ", number, " is beyond 2^", digits, ", up to which ", element_name<T>(),
                      " holds every integer"});
  } else {
    constant<T>(operation, number);
  }
}

template <class T, class... Numbers>
constexpr void require_whole_bounds() {
  static_assert(Real<T> || (std::is_integral_v<Numbers> && ...),
                "sinter: a range of integers takes no fractions; make it in float, and convert it with cast<T>(x)");
}

}  // namespace detail

/// begin, begin + step, ..., for as long as that stays before `end`. The step may be negative.
template <class T, detail::Number Begin, detail::Number End, detail::Number Step, detail::DeviceTag Device = Host>
Tensor<T, 1, Device> arange(Begin begin, End end, Step step, Device device = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  require_whole_bounds<T, Begin, End, Step>();
  using Wide = std::conditional_t<Real<T>, double, Index>;
  const Progression<Wide> range{constant<Wide>("arange", begin).value, constant<Wide>("arange", step).value};
  const Index count = range_length(range.first, constant<Wide>("arange", end).value, range.step);
  if (count > 0) {
    constant<T>("arange", range.first);
    constant<T>("arange", range(count - 1));
  }
  return tabulated<T>(range, count, device);
}

template <class T, detail::Number Begin, detail::Number End, detail::DeviceTag Device = Host>
Tensor<T, 1, Device> arange(Begin begin, End end, Device device = {}) {
  return sinter::arange<T>(begin, end, 1, device);
}

/// `count` evenly spaced numbers, of which the ends are exactly `first` and `last`. An integer type cuts fractions off.
template <class T, detail::Number First, detail::Number Last, detail::DeviceTag Device = Host>
Tensor<T, 1, Device> linspace(First first, Last last, detail::IndexArgument count, Device device = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  require_whole_bounds<T, First, Last>();
  if constexpr (!Real<T>) {
    require_no_gaps_up_to<double>("linspace", constant<T>("linspace", first).value);
    require_no_gaps_up_to<double>("linspace", constant<T>("linspace", last).value);
  }
  Interpolation line{static_cast<double>(first), static_cast<double>(last), 0, count.value};
  // The difference of the halves cannot overflow.
  if (line.count > 2) line.step = (line.last / 2 - line.first / 2) / static_cast<double>(line.count - 1) * 2;
  return tabulated<T>(line, line.count, device);
}

/// The identity matrix.
template <class T, detail::DeviceTag Device = Host>
Tensor<T, 2, Device> eye(detail::IndexArgument size, Device device = {}) {
  const Shape<2> shape{{size.value, size.value}};
  Tensor result = detail::allocate<T>("eye", shape, device);
  const auto diagonals = detail::positions(shape, Shape<2>{{-1, 1}}, device);
  result.assign(sinter::cast<T>(detail::apply(detail::Not{}, diagonals)));
  return result;
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
