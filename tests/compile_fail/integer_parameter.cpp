// expect: sinter: only floating-point elements have a gradient
#include "sinter/nn.hpp"

auto learned(const sinter::Tensor<int, 1>& x) { return sinter::parameter(x); }
