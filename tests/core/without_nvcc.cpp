#include "core/without_nvcc.hpp"

namespace sinter::test {

Tensor<float, 1, Cuda> columns_end_to_end(const Tensor<float, 2, Cuda>& x) {
  const Tensor all_but_first = slice<1>(x, 1, x.shape()[1]);
  return reshape(all_but_first.t(), {-1});
}

void release(Tensor<float, 1, Cuda>& x) { x = Tensor<float, 1, Cuda>(); }

float sum_of_squares(const Tensor<float, 2>& x) { return sum(x * x).item(); }

}  // namespace sinter::test
