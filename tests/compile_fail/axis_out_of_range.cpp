// expect: sinter: this axis is out of range
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 2>& x) { return sum<2>(x); }
