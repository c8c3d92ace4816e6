// expect: sinter: the right side has more axes than the target
#include "sinter/sinter.hpp"

using namespace sinter;

void f(const Tensor<float, 1>& x, const Tensor<float, 2>& y) { x += y; }
