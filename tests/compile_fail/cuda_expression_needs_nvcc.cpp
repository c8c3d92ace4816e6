// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/sinter.hpp"

using namespace sinter;

void f(const Tensor<float, 1, Cuda>& x) { x += 1; }
