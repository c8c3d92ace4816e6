#pragma once

#include "sinter/optim/optimizer.hpp"

namespace sinter {
namespace detail {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool allow_unused = false;

  OptimizerSettings checked_settings() const {
    check_option("SGD", "momentum", momentum);
    check_option("SGD", "weight_decay", weight_decay);
    static constexpr const char* arrays[] = {"momentum_buffer"};
    if (momentum != 0) return {"SGD", lr, allow_unused, arrays, false};
    if (nesterov) fail<ValueError>({"SGD: nesterov needs a momentum. Give one, such as 0.9"});
    return {"SGD", lr, allow_unused, {}, false};
  }

  template <class F>
  void with_rule(F f) const {
    if (momentum != 0) return f(SgdRule<true>{momentum, weight_decay, nesterov});
    f(SgdRule<false>{0, weight_decay, false});
  }
};

}  // namespace detail

namespace optim {

/// Gradient descent, with momentum if asked.
struct SGD : detail::OptimizerWith<detail::SgdOptions> {
  using OptimizerWith::OptimizerWith;
};

}  // namespace optim
}  // namespace sinter
