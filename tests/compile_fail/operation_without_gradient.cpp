// expect: sinter: a gradient must pass this operation, but it has none
#include "sinter/nn.hpp"

namespace sinter::detail {

struct Centred {
  static constexpr Kind kind = Kind::row;

  template <class T>
  static auto over_row(row::Row<0, T> x) {
    const auto mean = row::reduce<Mean<T>>(x);
    return row::program(mean, x - mean);
  }
};

Variable<float, 1> centred(const Variable<float, 1>& w) { return make_node<float>("centred", Centred{}, w.shape(), w); }

}  // namespace sinter::detail
