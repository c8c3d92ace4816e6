// expect: sinter: a custom_function has only a first gradient
#include "sinter/nn.hpp"

using Vector = sinter::Tensor<float, 1>;

auto slope(const Vector& x) {
  const auto same = [](const Vector& a) { return a; };
  const auto reversed = [](const Vector& g, const Vector& /*y*/, const Vector& /*a*/) { return std::tuple{-g}; };
  return sinter::jvp([&](const auto& p) { return sinter::custom_function(same, reversed, p); }, x, x);
}
