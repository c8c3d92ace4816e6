// expect: sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file
#include "sinter/core/gpu.hpp"

int main() {
  const auto step = sinter::capture(sinter::Cuda{}, [] {});
}
