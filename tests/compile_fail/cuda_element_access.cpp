// expect: sinter: x(i, j) reads host memory
#include "sinter/sinter.hpp"

using namespace sinter;

float f(const Tensor<float, 1, Cuda>& x) { return x(0); }
