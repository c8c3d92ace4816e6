// expect: sinter: this initialiser takes a weight of two or more axes
#include "sinter/nn.hpp"

void initialise(const sinter::nn::Linear<>& layer) { sinter::nn::init::xavier_uniform(layer.bias); }
