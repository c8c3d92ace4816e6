// expect: sinter: = on a temporary view would write nothing
#include "sinter/sinter.hpp"

using namespace sinter;

void f(const Tensor<float, 2>& x) { select<0>(x, 0) = select<0>(x, 1); }
