#pragma once

// A plain evaluator in double, under the library's names, so that one generic lambda spells a tree for both. It shares
// no code with the library. Each number carries a bound on how far rounding may take the library from it.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

namespace plain {

using Index = std::int64_t;
using Sizes = std::vector<Index>;
inline constexpr double inf = std::numeric_limits<double>::infinity();

/// The arithmetic under test: the relative error of storing a result and of one addition in a sum, and the spacing of
/// the smallest numbers. All are 0 for integers.
struct Rounding {
  double stored = 0;
  double summed = 0;
  double smallest = 0;
};
inline Rounding rounding;

/// An infinite error means that rounding could give anything.
struct Number {
  double value = 0;
  double error = 0;
};

inline Number rounded(double value, double error, double roundings = 1) {
  if (std::isnan(error)) return {value, inf};
  if (!std::isfinite(value) || value == 0) return {value, error};
  return {value, error + roundings * (rounding.stored * std::abs(value) + rounding.smallest)};
}

inline double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : inf;
}

inline Index count(const Sizes& shape) {
  Index product = 1;
  for (const Index size : shape) product *= size;
  return product;
}

/// Where the elements of an array lie among some cells.
struct Layout {
  Sizes shape;
  Sizes strides;
  Index offset = 0;

  /// In row-major order.
  Sizes positions() const {
    Sizes all(1, offset);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Sizes finer(all.size() * shape[axis]);
      Index* next = finer.data();
      for (const Index start : all) {
        for (Index i = 0, size = shape[axis], stride = strides[axis]; i < size; ++i) *next++ = start + i * stride;
      }
      all.swap(finer);
    }
    return all;
  }
};

struct Array {
  Array(double value) : cells{{value, 0}} {}  // NOLINT(google-explicit-constructor)
  Array(Sizes sizes, std::vector<Number> numbers) : shape(std::move(sizes)), cells(std::move(numbers)) {}

  int rank() const { return static_cast<int>(shape.size()); }
  int axis(int given) const { return given < 0 ? given + rank() : given; }

  Layout layout() const {
    Layout dense{shape, Sizes(shape.size(), 1)};
    for (int a = rank() - 1; a > 0; --a) dense.strides[a - 1] = dense.strides[a] * shape[a];
    return dense;
  }
  [[gnu::noinline]] Array read(const Layout& from) const {
    std::vector<Number> picked;
    for (const Index position : from.positions()) picked.push_back(cells.at(position));
    return {from.shape, std::move(picked)};
  }
  Array permuted(const std::vector<int>& order) const {
    const Layout from = layout();
    Layout to;
    for (const int a : order) {
      to.shape.push_back(shape[axis(a)]);
      to.strides.push_back(from.strides[axis(a)]);
    }
    return read(to);
  }
  Array swapped(int a, int b) const {
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[axis(a)], order[axis(b)]);
    return permuted(order);
  }
  Array t() const { return swapped(-2, -1); }

  Sizes shape;
  std::vector<Number> cells;
};

// Views.

[[gnu::noinline]] inline Array broadcast_to(const Array& x, const Sizes& shape) {
  if (x.shape == shape) return x;
  const Layout from = x.layout();
  Layout to{shape, Sizes(shape.size(), 0)};
  for (int a = 0; a < x.rank(); ++a) to.strides[shape.size() - x.rank() + a] = x.shape[a] == 1 ? 0 : from.strides[a];
  return x.read(to);
}

inline Sizes common_shape(Sizes a, Sizes b) {
  if (a.size() < b.size()) a.swap(b);
  for (std::size_t i = 1; i <= b.size(); ++i) {
    if (a[a.size() - i] == 1) a[a.size() - i] = b[b.size() - i];
  }
  return a;
}

inline Array reshape(const Array& x, const Sizes& shape) { return {shape, x.cells}; }

template <int A, int B>
Array transpose(const Array& x) {
  return x.swapped(A, B);
}
template <int... Axes>
Array permute(const Array& x) {
  return x.permuted({Axes...});
}
template <int Axis>
Array unsqueeze(Array x) {
  x.shape.insert(x.shape.begin() + (Axis < 0 ? Axis + x.rank() + 1 : Axis), 1);
  return x;
}
template <int Axis>
Array squeeze(Array x) {
  x.shape.erase(x.shape.begin() + x.axis(Axis));
  return x;
}
/// For bounds within the axis.
template <int Axis>
Array slice(const Array& x, Index begin, Index end, Index step = 1) {
  const int axis = x.axis(Axis);
  Layout part = x.layout();
  part.offset = begin * part.strides[axis];
  part.shape[axis] = (std::max<Index>(end - begin, 0) + step - 1) / step;
  part.strides[axis] *= step;
  return x.read(part);
}
template <int Axis>
Array select(const Array& x, Index i) {
  return squeeze<Axis>(slice<Axis>(x, i, i + 1));
}

// Elementwise operations. The error of a result is the most that it moves at the ends of its operands' errors.

[[gnu::noinline]] inline Array map(const Array& first, const Array& second, double (*f)(double, double),
                                   double roundings = 1) {
  const Sizes shape = common_shape(first.shape, second.shape);
  Array result = broadcast_to(first, shape);
  const Array others = broadcast_to(second, shape);
  const Number* b = others.cells.data();
  for (Number& a : result.cells) {
    const double value = f(a.value, b->value);
    double error = a.error == inf || b->error == inf ? inf : 0;
    for (int corner = 0; corner < 4 && a.error + b->error > 0; ++corner) {
      const double moved =
          f(a.value + (corner % 2 == 0 ? a.error : -a.error), b->value + (corner < 2 ? b->error : -b->error));
      error = std::max(error, distance(moved, value));
    }
    a = rounded(value, error, roundings);
    ++b;
  }
  return result;
}

inline double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
inline double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }

inline Array operator+(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a + b; });
}
inline Array operator-(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a - b; });
}
inline Array operator*(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a * b; });
}
inline Array operator>(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a > b ? 1. : 0.; }, 0);
}
inline Array operator<(const Array& x, const Array& y) { return y > x; }
inline Array operator==(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a == b ? 1. : 0.; }, 0);
}
inline Array operator&&(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return a != 0 && b != 0 ? 1. : 0.; }, 0);
}
inline Array operator!(const Array& x) { return x == 0; }
inline Array operator||(const Array& x, const Array& y) { return !(!x && !y); }
inline Array operator-(const Array& x) { return 0 - x; }
inline Array maximum(const Array& x, const Array& y) { return map(x, y, larger, 0); }
inline Array minimum(const Array& x, const Array& y) { return map(x, y, smaller, 0); }
inline Array relu(const Array& x) { return maximum(x, 0); }
inline Array square(const Array& x) { return x * x; }
inline Array abs(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::abs(a); }, 0);
}
inline Array exp(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::exp(a); }, 4);
}
inline Array log(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::log(a); }, 4);
}
inline Array tanh(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::tanh(a); }, 4);
}
inline Array sqrt(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::sqrt(a); });
}

inline Array atan(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::atan(a); }, 4);
}
inline Array sinh(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::sinh(a); }, 4);
}
inline Array asinh(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::asinh(a); }, 4);
}
inline Array round(const Array& x) {
  return map(x, 0, [](double a, double /*unused*/) { return std::nearbyint(a); }, 0);
}
inline Array atan2(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return std::atan2(a, b); }, 4);
}
inline Array hypot(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return std::hypot(a, b); }, 4);
}
/// Only for small integers.
inline Array floor_divide(const Array& x, const Array& y) {
  return map(x, y, [](double a, double b) { return b == 0 ? 0 : std::floor(a / b); }, 0);
}
inline Array operator^(const Array& x, const Array& y) {
  return map(
      x, y, [](double a, double b) { return static_cast<double>(static_cast<Index>(a) ^ static_cast<Index>(b)); }, 0);
}

inline Array operator/(const Array& x, Array y) {
  for (Number& divisor : y.cells) {
    if (divisor.error > 0 && std::abs(divisor.value) <= divisor.error) divisor.error = inf;
  }
  return map(x, y, [](double a, double b) { return a / b; }, 2);
}
inline Array rsqrt(const Array& x) { return 1 / sqrt(x); }
inline Array sigmoid(const Array& x) { return 0.5 + 0.5 * tanh(0.5 * x); }
inline Array gelu_tanh(const Array& x) { return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))); }

[[gnu::noinline]] inline Array where(const Array& condition, const Array& a, const Array& b) {
  const Sizes shape = common_shape(condition.shape, common_shape(a.shape, b.shape));
  const Array chosen = broadcast_to(condition, shape);
  const Array taken = broadcast_to(a, shape);
  Array result = broadcast_to(b, shape);
  for (std::size_t i = 0; i < result.cells.size(); ++i) {
    if (chosen.cells[i].value != 0) result.cells[i] = taken.cells[i];
    if (chosen.cells[i].error > 0) result.cells[i].error = inf;
  }
  return result;
}

/// Only for values that T holds exactly.
template <class T>
Array cast(const Array& x) {
  return x;
}

// Indexing.

/// `picks` has x's rank.
[[gnu::noinline]] inline Array pick_along(const Array& x, const Array& picks, int axis) {
  Layout starts = x.layout();
  starts.shape[axis] = 1;
  const Index stride = starts.strides[axis];
  for (int a = 0; a < x.rank(); ++a) starts.strides[a] = starts.shape[a] == 1 ? 0 : starts.strides[a];
  starts.shape = common_shape(starts.shape, picks.shape);
  Array result = broadcast_to(picks, starts.shape);
  Number* next = result.cells.data();
  for (const Index start : starts.positions()) {
    const auto pick = static_cast<Index>(next->value);
    *next++ = x.cells.at(start + (pick < 0 ? pick + x.shape[axis] : pick) * stride);
  }
  return result;
}
template <int Axis>
Array take_along(const Array& x, const Array& picks) {
  return pick_along(x, picks, x.axis(Axis));
}
template <int Axis>
Array take(const Array& x, const Array& picks) {
  const int axis = x.axis(Axis);
  Sizes flat(x.shape.size(), 1);
  flat[axis] = count(picks.shape);
  Array result = pick_along(x, reshape(picks, flat), axis);
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), picks.shape.begin(), picks.shape.end());
  return result;
}

template <int Axis, class... Rest>
Array concat(const Array& first, const Rest&... rest) {
  Array result = first.swapped(0, Axis);
  for (const Array& part : {rest.swapped(0, Axis)...}) {
    result.shape[0] += part.shape[0];
    result.cells.insert(result.cells.end(), part.cells.begin(), part.cells.end());
  }
  return result.swapped(0, Axis);
}
template <int Axis, class... Arrays>
Array stack(const Arrays&... parts) {
  return concat<Axis>(unsqueeze<Axis>(parts)...);
}

}  // namespace plain
