// expect: sinter: this operation has no lowering
#include "sinter/sinter.hpp"

namespace sinter::detail {

struct Sorted {
  static constexpr Kind kind = Kind::staged;
};

Tensor<float, 1> sorted(const Tensor<float, 1>& x) { return make_node<float>("sorted", Sorted{}, x.shape(), x); }

}  // namespace sinter::detail
