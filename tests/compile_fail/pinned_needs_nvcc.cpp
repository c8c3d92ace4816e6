// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/core/gpu.hpp"

void pin(const sinter::Tensor<float, 1>& x) { sinter::pinned(x); }
