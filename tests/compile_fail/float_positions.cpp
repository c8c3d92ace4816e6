// expect: sinter: the positions of rope must be integers
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 2>& x, const Tensor<float, 1>& positions) { return rope(x, positions); }
