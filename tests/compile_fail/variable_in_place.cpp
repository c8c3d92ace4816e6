// expect: sinter: a Variable is not written in place
#include "sinter/nn.hpp"

void step(sinter::Variable<float, 1>& w) { w -= w.grad(); }
