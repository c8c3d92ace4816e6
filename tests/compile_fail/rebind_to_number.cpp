// expect: sinter: = rebinds a tensor
#include "sinter/sinter.hpp"

using namespace sinter;

void f(Tensor<float, 1>& x) { x = 0; }
