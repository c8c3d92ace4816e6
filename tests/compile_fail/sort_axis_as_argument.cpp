// expect: sinter: an axis is a template argument; write sort<Axis>(x)
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 2>& x) { return sort(x, 1); }
