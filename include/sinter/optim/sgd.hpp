#pragma once

#include <cstddef>
#include <optional>

#include "sinter/optim/optimizer.hpp"

namespace sinter {
namespace detail {

/// The options that a caller names. The others keep the values that they have.
struct SgdChanges {
  std::optional<double> lr = {};
  std::optional<double> momentum = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> nesterov = {};
  std::optional<bool> allow_unused = {};
};

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool allow_unused = false;

  GroupSettings checked_settings() const {
    check_option("SGD", "lr", lr);
    check_option("SGD", "momentum", momentum);
    check_option("SGD", "weight_decay", weight_decay);
    const Hyperparameters rule{.lr = lr, .gradient_decay = weight_decay, .momentum = momentum, .nesterov = nesterov};
    static constexpr const char* arrays[] = {"momentum_buffer"};
    if (momentum != 0) return {"SGD", rule, allow_unused, arrays, false};
    if (nesterov) fail<ValueError>({"SGD: nesterov needs a momentum. Give one, such as 0.9"});
    return {"SGD", rule, allow_unused, {}, false};
  }

  using Changes = SgdChanges;
  // NOLINTNEXTLINE(google-explicit-constructor): whole options serve wherever changes do
  operator Changes() const { return {lr, momentum, weight_decay, nesterov, allow_unused}; }
  SgdOptions with(const Changes& named) const {
    return {named.lr.value_or(lr), named.momentum.value_or(momentum), named.weight_decay.value_or(weight_decay),
            named.nesterov.value_or(nesterov), named.allow_unused.value_or(allow_unused)};
  }

  bool operator==(const SgdOptions&) const = default;

  /// Calls `f(name, option)` for each but the rate.
  void visit(auto f) {
    f("momentum", momentum), f("weight_decay", weight_decay), f("nesterov", nesterov), f("allow_unused", allow_unused);
  }

  static void with_rule(std::size_t arrays, auto f) {
    if (arrays != 0) return f(SgdRule<true>{});
    f(SgdRule<false>{});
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
