// The row stage: named operations, and the same ones as a user spells them.

#include "sinter_cases.hpp"

namespace bench {

void add_sinter_rows() {
  using namespace sinter;
  add("softmax", row_sizes, "sinter", assigning([](const Operands& x) { return softmax(x.a); }));
  add("written softmax", row_sizes, "sinter", assigning([](const Operands& x) {
        auto e = exp(x.a - max<-1>(x.a, keepdims));
        return e / sum<-1>(e, keepdims);
      }));
  add("written softmax", row_sizes, "unfused", assigning([](const Operands& x) {
        const Tensor e = exp(eval(x.a - eval(max<-1>(x.a, keepdims))));
        return e / eval(sum<-1>(e, keepdims));
      }));
  add("layer_norm", row_sizes, "sinter",
      assigning([](const Operands& x) { return layer_norm(x.a, x.weight, x.bias); }));
  add("written layer norm", row_sizes, "sinter", assigning([](const Operands& x) {
        auto centred = x.a - mean<-1>(x.a, keepdims);
        return centred * rsqrt(mean<-1>(square(centred), keepdims) + 1e-5) * x.weight + x.bias;
      }));
}

}  // namespace bench
