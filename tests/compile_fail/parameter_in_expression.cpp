// expect: sinter: a Parameter enters an expression as weight.like(x)
#include "sinter/nn.hpp"

auto penalty(const sinter::nn::Linear<float>& layer) { return sinter::sum(sinter::square(layer.weight)); }
