// expect: sinter: an expression is a value
#include "sinter/sinter.hpp"

void store(const sinter::Tensor<float, 2>& cache, const sinter::Tensor<sinter::Index, 1>& ids) {
  sinter::take<1>(cache, ids).assign(0);
}
