#pragma once

#include <cstddef>
#include <optional>

#include "sinter/optim/optimizer.hpp"

namespace sinter {
namespace detail {

inline void check_beta(const char* optimizer, const char* option, double value) {
  if (math::isfinite(value) && value >= 0 && value < 1) return;
  fail<ValueError>({optimizer, ": ", option, " must be at least 0 and below 1, not ", value});
}

/// The options that a caller names. The others keep the values that they have.
struct AdamChanges {
  std::optional<double> lr = {};
  std::optional<double> beta1 = {};
  std::optional<double> beta2 = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> allow_unused = {};
};

template <bool IsDecoupled>
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = IsDecoupled ? 1e-2 : 0;
  bool allow_unused = false;

  GroupSettings checked_settings() const {
    const char* name = IsDecoupled ? "AdamW" : "Adam";
    check_option(name, "lr", lr);
    check_beta(name, "beta1", beta1);
    check_beta(name, "beta2", beta2);
    check_option(name, "eps", eps);
    check_option(name, "weight_decay", weight_decay);
    const Hyperparameters rule{.lr = lr,
                               .gradient_decay = IsDecoupled ? 0 : weight_decay,
                               .value_decay = IsDecoupled ? weight_decay : 0,
                               .beta1 = beta1,
                               .beta2 = beta2,
                               .eps = eps};
    static constexpr const char* arrays[] = {"exp_avg", "exp_avg_sq"};
    return {name, rule, allow_unused, arrays, true};
  }

  using Changes = AdamChanges;
  // NOLINTNEXTLINE(google-explicit-constructor): whole options serve wherever changes do
  operator Changes() const { return {lr, beta1, beta2, eps, weight_decay, allow_unused}; }
  AdamOptions with(const Changes& named) const {
    return {named.lr.value_or(lr),
            named.beta1.value_or(beta1),
            named.beta2.value_or(beta2),
            named.eps.value_or(eps),
            named.weight_decay.value_or(weight_decay),
            named.allow_unused.value_or(allow_unused)};
  }

  bool operator==(const AdamOptions&) const = default;

  /// Calls `f(name, option)` for each but the rate.
  void visit(auto f) {
    f("beta1", beta1), f("beta2", beta2), f("eps", eps), f("weight_decay", weight_decay),
        f("allow_unused", allow_unused);
  }

  static void with_rule(std::size_t /*arrays*/, auto f) { f(AdamRule{}); }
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
