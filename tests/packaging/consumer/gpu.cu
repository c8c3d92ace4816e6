#include "layer.hpp"

#if defined(EXPECT_OPENMP) && !defined(_OPENMP)
#error "sinter::sinter did not give this .cu file OpenMP"
#endif

sinter::Tensor<float, 2, sinter::Cuda> upload(const sinter::Tensor<float, 2>& x) { return x.to(sinter::Cuda{}); }

float sum_of_square_on_gpu(const sinter::Tensor<float, 2, sinter::Cuda>& x) { return sum_of_square(x); }
