// expect: or maximum(x, number)
#include "sinter/sinter.hpp"

auto floored(const sinter::Tensor<float, 2>& x) { return max(x, 0); }
