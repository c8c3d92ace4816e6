// expect: sinter: / needs floating-point elements
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<int, 1>& x) { return x / 2; }
