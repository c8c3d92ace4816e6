// expect: sinter: this operation needs floating-point elements
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<int, 1>& x) { return mean(x); }
