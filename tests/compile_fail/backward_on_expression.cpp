// expect: sinter: backward() needs a Variable
#include "sinter/nn.hpp"

void train(const sinter::Variable<float, 1>& w) { sinter::sum(w).backward(); }
