// expect: sinter: this value has another rank
#include "sinter/sinter.hpp"

using namespace sinter;

Tensor<float, 2> f(const Tensor<float, 2>& x) { return sum<0>(x); }
