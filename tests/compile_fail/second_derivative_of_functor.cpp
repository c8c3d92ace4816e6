// expect: sinter: a functor has only a first derivative
#include "sinter/nn.hpp"

struct Cube {
  SINTER_FN float operator()(float x) const { return x * x * x; }
  SINTER_FN float derivative(float x) const { return 3 * x * x; }
};

auto slope(const sinter::Variable<float, 1>& x) {
  return sinter::grad([](const auto& p) { return sum(elementwise(Cube{}, p)); }, x);
}
