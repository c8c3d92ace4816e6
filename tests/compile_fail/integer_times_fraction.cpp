// expect: sinter: an integer tensor cannot take a fraction
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<int, 1>& x) { return x * 0.5; }
