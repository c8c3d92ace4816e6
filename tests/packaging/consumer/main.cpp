#include <cstdio>

#include "layer.hpp"

#if defined(EXPECT_OPENMP) && !defined(_OPENMP)
#error "sinter::sinter did not give this .cpp file OpenMP"
#endif

int main() {
#ifdef WITH_GPU
  const auto on_gpu = upload(example_matrix());  // A .cpp file can hold and view a Cuda tensor.
  std::printf("gpu %g\n", sum_of_square_on_gpu(on_gpu.t()));
#else
  std::printf("host %g\n", sum_of_square(example_matrix()));
#endif
}
