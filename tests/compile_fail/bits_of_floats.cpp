// expect: sinter: & | ^ and ~ take integers or bool
#include "sinter/sinter.hpp"

auto squared(const sinter::Tensor<float, 1>& x) { return x ^ 2; }
