// expect: sinter: an axis is listed twice
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 2>& x) { return sum<1, -1>(x); }
