// expect: sinter: this operation has no lowering
#include "sinter/sinter.hpp"

namespace sinter::detail {

struct Shuffled {
  static constexpr Kind kind = Kind::staged;
};

Tensor<float, 1> shuffled(const Tensor<float, 1>& x) { return make_node<float>("shuffled", Shuffled{}, x.shape(), x); }

}  // namespace sinter::detail
