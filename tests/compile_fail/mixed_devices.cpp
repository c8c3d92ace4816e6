// expect: sinter: these operands live on different devices
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 1>& x, const Tensor<float, 1, Cuda>& y) { return x + y; }
