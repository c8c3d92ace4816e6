// expect: write minimum(a, b)
#include "sinter/sinter.hpp"

auto lesser(const sinter::Tensor<float, 2>& a, const sinter::Tensor<float, 2>& b) { return min(a, b); }
