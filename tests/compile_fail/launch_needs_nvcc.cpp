// expect: sinter: this works on a GPU, so nvcc must compile it
#include "sinter/distributed.hpp"

void f() {
  sinter::distributed::launch({sinter::Cuda{0}}, [](auto&) {});
}
