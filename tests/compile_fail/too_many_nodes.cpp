// expect: sinter: this expression has more than 256 nodes
#include "sinter/sinter.hpp"

using namespace sinter;

auto f(const Tensor<float, 1>& x) {
  const auto twice = [](auto a) { return a + a; };
  return twice(twice(twice(twice(twice(twice(twice(twice(x))))))));
}
