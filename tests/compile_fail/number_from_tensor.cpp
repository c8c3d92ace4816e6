// expect: write x.item()
#include "sinter/sinter.hpp"

float average(const sinter::Tensor<float, 2>& x) { return static_cast<float>(mean(x)); }
