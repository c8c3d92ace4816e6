#pragma once

#include <functional>

#include "autograd/finite_differences.hpp"

namespace sinter::test {

/// Compares a tangent with central differences of `plain`, which gives f's values at x + step * v.
inline void compare_with_slope(const Values& tangent, const std::function<Values(double step)>& plain, int line) {
  INFO("the function at line ", line);
  constexpr double step = 1e-6;
  Values expected = plain(step);
  const Values before = plain(-step);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = (expected[i] - before[i]) / (2 * step);
  CHECK_EQ(difference(tangent, expected, 1e-7), "");
}

/// Checks f's value and tangent at x against finite differences of the plain function. Then it checks the gradients of
/// that tangent, which are second derivatives, with respect to x and to the other parameters.
template <class F, class X, class... Parameters>
void check_tangents(int line, const F& f, const X& x, const Parameters&... parameters) {
  const auto direction = from_vector<double>(scattered(x.numel(), -1, 1), x.shape(), device);
  const auto plain = [&](double step) { return values(detach(f(eval(x.value() + step * direction)))); };
  const auto [y, dy] = jvp(f, x, direction);
  INFO("the function at line ", line);
  check_close(y, plain(0), 1e-12);
  CHECK(dy.shape() == y.shape());
  compare_with_slope(values(dy), plain, line);
  check_gradients(inputs(x, parameters...), [&] { return jvp(f, x, direction).second; }, line);
}

}  // namespace sinter::test
