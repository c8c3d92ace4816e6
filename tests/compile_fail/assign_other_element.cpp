// expect: sinter: these operands have different element types
#include "sinter/sinter.hpp"

using namespace sinter;

void f(const Tensor<float, 1>& x, const Tensor<double, 1>& y) { x.assign(y); }
