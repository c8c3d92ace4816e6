// expect: sinter: a gradient must pass this functor
#include "sinter/nn.hpp"

struct Cube {
  SINTER_FN float operator()(float x) const { return x * x * x; }
};

sinter::Variable<float, 1> cubed(const sinter::Variable<float, 1>& w) { return sinter::elementwise(Cube{}, w); }
