// expect: sinter: inside the function of a jvp or a grad, a Variable of a named type would lose its tangent
#include "sinter/nn.hpp"

auto slope(const sinter::Tensor<float, 1>& x) {
  return sinter::jvp([](const auto& p) { return sinter::Variable<float, 1>(p * p); }, x, x);
}
