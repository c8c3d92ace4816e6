// expect: write softmax<Axis>(x)
#include "sinter/sinter.hpp"

auto shares(const sinter::Tensor<float, 2>& x) { return softmax(x * 2, -1); }
