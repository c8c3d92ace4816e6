// expect: sinter: these operands have different element types
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 1>& x, const Tensor<double, 1>& y) { return x * y; }
