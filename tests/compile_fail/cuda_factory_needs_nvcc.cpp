// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/sinter.hpp"

using namespace sinter;

auto f() { return zeros<float>({2}, Cuda{}); }
