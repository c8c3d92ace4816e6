// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 1, Cuda>& x) { return x.to(Host{}); }
