// expect: sinter: a gradient must pass this functor
#include "sinter/nn.hpp"

struct Halved {
  SINTER_FN float operator()(float score, sinter::Index /*query*/, sinter::Index /*key*/) const { return score / 2; }
};

sinter::Variable<float, 3> mixed(const sinter::Variable<float, 3>& x) {
  return sinter::attention(x, x, x, sinter::scores_through(Halved{}));
}
