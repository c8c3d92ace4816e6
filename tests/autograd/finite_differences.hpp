#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test {

/// Distinct values within (low, high), in no order and with no two close together, so that no step crosses a kink.
inline Values scattered(Index count, double low, double high) {
  static double phase = 0;
  Values out;
  for (Index i = 0; i < count; ++i) {
    phase = std::fmod(phase + 0.6180339887498949, 1.0);
    out.push_back(low + (high - low) * phase);
  }
  return out;
}

template <std::size_t Rank>
auto sample(const detail::Extent (&extents)[Rank], double low = -1, double high = 1) {
  const auto shape = detail::to_shape(extents);
  return from_vector<double>(scattered(detail::element_count(shape.dims()), low, high), shape, device);
}

template <std::size_t Rank>
auto weights(const detail::Extent (&extents)[Rank], double low = -1, double high = 1) {
  return parameter(sample(extents, low, high));
}

using Row = Variable<double, 1, Device>;
using Differentiated = detail::TrainableRef<double, Device>;

/// Compares the gradient of a weighted sum of f's elements with central differences, from a cleared gradient and from
/// one that holds a first pass.
inline void compare_with_differences(const std::function<Row()>& f, const std::vector<Differentiated>& inputs,
                                     int line) {
  INFO("the function at line ", line);
  const Values factors = scattered(f().numel(), 0.5, 1.5);
  const Tensor weighting = from_vector<double>(factors, {factors.size()}, device);
  const auto total = [&] {
    const Values results = values(f());
    double sum = 0;
    for (std::size_t i = 0; i < results.size(); ++i) sum += factors[i] * results[i];
    return sum;
  };

  std::vector<Values> slopes;
  for (const Differentiated& input : inputs) {
    const Tensor value = input->flat_value();
    Values point = values(value);
    const auto total_with = [&](double& element, double moved) {
      const double original = std::exchange(element, moved);
      value.assign(from_vector<double>(point, value.shape(), device));
      element = original;
      return total();
    };
    constexpr double step = 1e-6;
    slopes.emplace_back();
    for (double& x : point) slopes.back().push_back((total_with(x, x + step) - total_with(x, x - step)) / (2 * step));
    value.assign(from_vector<double>(point, value.shape(), device));
    input->flat_gradient().assign(not_a_number);
    input->clear_gradient();
  }

  for (const int passes : {1, 2}) {
    Variable(sum(f() * weighting)).backward();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      INFO("input ", i, ", pass ", passes);
      CHECK(inputs[i]->has_gradient());
      Values expected = slopes[i];
      for (double& slope : expected) slope *= passes;
      check_close(inputs[i]->flat_gradient(), expected, 1e-7);
    }
  }
}

template <class... Parameters>
std::vector<Differentiated> inputs(const Parameters&... parameters) {
  return {detail::trainable_of(parameters)...};
}

/// `f()` is computed from the inputs, and may have any rank.
template <class F>
void check_gradients(const std::vector<Differentiated>& wanted, F f, int line = __builtin_LINE()) {
  compare_with_differences([&] { return Row(reshape(eval(f()), {-1})); }, wanted, line);
}

}  // namespace sinter::test
