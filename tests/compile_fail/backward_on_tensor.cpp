// expect: sinter: backward() needs a Variable
#include "sinter/nn.hpp"

void train(const sinter::Tensor<float, 0>& loss) { loss.backward(); }
