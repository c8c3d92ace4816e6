// expect: sinter: norm is the 2-norm and takes no p
#include "sinter/sinter.hpp"

auto length(const sinter::Tensor<float, 1>& x) { return norm(x, 2); }
