// expect: sinter: this value lives on another device
#include "sinter/sinter.hpp"

using namespace sinter;

Tensor<float, 1> f(const Tensor<float, 1, Cuda>& x) { return x; }
