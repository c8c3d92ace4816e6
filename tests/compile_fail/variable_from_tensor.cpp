// expect: sinter: this holds no Variable
#include "sinter/nn.hpp"

sinter::Variable<float, 1> wrapped(const sinter::Tensor<float, 1>& x) { return x; }
