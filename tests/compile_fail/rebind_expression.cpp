// expect: not with auto
#include "sinter/sinter.hpp"

void grow(const sinter::Tensor<float, 2>& x) {
  auto h = x * 2;
  h = h + 1;
}
