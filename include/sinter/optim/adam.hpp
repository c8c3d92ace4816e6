#pragma once

#include "sinter/optim/optimizer.hpp"

namespace sinter {
namespace detail {

inline void check_beta(const char* optimizer, const char* option, double value) {
  if (math::isfinite(value) && value >= 0 && value < 1) return;
  fail<ValueError>({optimizer, ": ", option, " must be at least 0 and below 1, not ", value});
}

template <bool IsDecoupled>
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = IsDecoupled ? 1e-2 : 0;
  bool allow_unused = false;

  OptimizerSettings checked_settings() const {
    const char* name = IsDecoupled ? "AdamW" : "Adam";
    check_beta(name, "beta1", beta1);
    check_beta(name, "beta2", beta2);
    check_option(name, "eps", eps);
    check_option(name, "weight_decay", weight_decay);
    static constexpr const char* arrays[] = {"exp_avg", "exp_avg_sq"};
    return {name, lr, allow_unused, arrays, true};
  }

  template <class F>
  void with_rule(F f) const {
    f(AdamRule{beta1, beta2, eps, IsDecoupled ? 0 : weight_decay, IsDecoupled ? weight_decay : 0});
  }
};

}  // namespace detail

namespace optim {

/// Weight decay is added to the gradient.
struct Adam : detail::OptimizerWith<detail::AdamOptions<false>> {
  using OptimizerWith::OptimizerWith;
};

/// Adam, but weight decay shrinks the parameters directly.
struct AdamW : detail::OptimizerWith<detail::AdamOptions<true>> {
  using OptimizerWith::OptimizerWith;
};

}  // namespace optim
}  // namespace sinter
