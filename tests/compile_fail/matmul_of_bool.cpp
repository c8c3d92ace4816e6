// expect: sinter: matmul does not take bool
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 2>& x) { return matmul(x > 0, x > 0); }
