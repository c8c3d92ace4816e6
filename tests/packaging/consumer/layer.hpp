#pragma once

#include <sinter/sinter.hpp>

/// A GEMM and a reduction: [[1, 2], [3, 4]] squared is [[7, 10], [15, 22]], whose elements add up to 54.
template <class Device>
float sum_of_square(const sinter::Tensor<float, 2, Device>& x) {
  return sum(matmul(x, x)).item();
}

inline sinter::Tensor<float, 2> example_matrix() { return sinter::from_vector<float>({1, 2, 3, 4}, {2, 2}); }

// In gpu.cu.
sinter::Tensor<float, 2, sinter::Cuda> upload(const sinter::Tensor<float, 2>& x);
float sum_of_square_on_gpu(const sinter::Tensor<float, 2, sinter::Cuda>& x);
