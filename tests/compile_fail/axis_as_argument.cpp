// expect: sinter: an axis is a template argument; write sum<Axis>(x)
#include "sinter/sinter.hpp"

auto totals(const sinter::Tensor<float, 2>& x) { return sum(x, 1); }
