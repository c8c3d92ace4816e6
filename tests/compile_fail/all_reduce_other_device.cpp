// expect: sinter: this lives on another kind of device than the group
#include "sinter/distributed.hpp"

void f(sinter::distributed::Group<sinter::Host> group, sinter::Tensor<float, 1, sinter::Cuda> x) {
  group.all_reduce(x);
}
