// expect: sinter: there is no x[i]
#include "sinter/sinter.hpp"

auto first(const sinter::Tensor<float, 2>& x) { return x[0]; }
