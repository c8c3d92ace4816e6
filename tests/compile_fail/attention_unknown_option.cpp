// expect: sinter: this is no option of attention
#include "sinter/sinter.hpp"

auto scaled(const sinter::Tensor<float, 3>& x) { return sinter::attention(x, x, x, 0.125); }
