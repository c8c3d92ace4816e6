// expect: sinter: bool cannot be divided
#include "sinter/sinter.hpp"

auto f(const sinter::Tensor<bool, 1>& x) { return remainder(x, x); }
