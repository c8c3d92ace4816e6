// expect: sinter: the input of a convolution is
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 3>& x, const Tensor<float, 4>& w) { return conv2d(x, w); }
