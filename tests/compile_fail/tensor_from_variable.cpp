// expect: sinter: this holds a Variable
#include "sinter/nn.hpp"

sinter::Tensor<float, 1> twice(const sinter::Variable<float, 1>& w) { return 2 * w; }
