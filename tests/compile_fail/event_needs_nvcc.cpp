// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/core/gpu.hpp"

void wait_for(const sinter::Event& event) { event.synchronize(); }
