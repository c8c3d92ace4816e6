// expect: sinter: indices must be integers
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 1>& x) { return take<0>(x, x); }
