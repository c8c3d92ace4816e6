// expect: h = track(detach(h))
#include "sinter/nn.hpp"

void cut(sinter::Variable<float, 2>& h) { h = detach(h); }
