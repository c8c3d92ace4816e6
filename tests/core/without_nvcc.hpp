#pragma once

#include "sinter/sinter.hpp"

namespace sinter::test {

/// Copies, views and reshapes a tensor in a file that nvcc does not compile.
Tensor<float, 1, Cuda> columns_end_to_end(const Tensor<float, 2, Cuda>& x);

/// Destroys a tensor there.
void release(Tensor<float, 1, Cuda>& x);

/// A host expression that the .cu file has too.
float sum_of_squares(const Tensor<float, 2>& x);

}  // namespace sinter::test
