#pragma once

// Quantisation in plain loops, and random weights to try it on.

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/trials.hpp"

namespace sinter::test {

/// What `quantize` makes of rows of `columns` weights of type T, before any rounding to 16 bits.
template <class T>
Values plain_quantized(Values weights, Index columns, Index group) {
  using Scale = detail::Computed<T>;
  for (auto row = weights.begin(); row != weights.end(); row += columns) {
    for (auto first = row; first != row + columns;) {
      const auto last = first + std::min(group, row + columns - first);
      Scale largest = 0;
      for (auto w = first; w != last; ++w) largest = std::max(largest, static_cast<Scale>(std::abs(*w)));
      const Scale scale = largest / 127;
      for (; first != last; ++first)
        *first = scale == 0 ? 0 : std::nearbyint(static_cast<Scale>(*first) / scale) * scale;
    }
  }
  return weights;
}

template <class T>
Values rounded_to(Values numbers) {
  for (double& number : numbers) number = static_cast<double>(static_cast<detail::Computed<T>>(static_cast<T>(number)));
  return numbers;
}

/// Numbers that T holds, below 1. Their size changes every few places, so that a wrong scale shows.
template <class T>
Values uneven_numbers(Dice& dice, Index count) {
  Values numbers;
  for (double size = 1; std::ssize(numbers) < count;) {
    if (dice.one_in(24)) size = std::ldexp(1, -static_cast<int>(dice.below(5)));
    numbers.push_back(size * static_cast<double>(dice.below(2001) - 1000) / 1001);
  }
  return rounded_to<T>(numbers);
}

template <class T, class... Extents>
auto tensor_of(const Values& numbers, Extents... shape) {
  std::vector<T> elements;
  for (const double number : numbers) elements.push_back(static_cast<T>(number));
  return from_vector<T>(elements, Shape<sizeof...(Extents)>{{shape...}}, device);
}

}  // namespace sinter::test
