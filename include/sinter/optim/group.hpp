#pragma once

// The parameters of an optimizer that share one set of options.

#include <cstddef>
#include <span>

#include "sinter/optim/check_option.hpp"
#include "sinter/optim/parameter_list.hpp"

namespace sinter::detail {

/// What a set of options comes to, whatever the optimizer.
struct GroupSettings {
  const char* optimizer;
  Hyperparameters rule;
  bool allow_unused;
  /// PyTorch's names for the arrays that each parameter has.
  std::span<const char* const> arrays;
  bool counts_steps;
};

class Group : public Counted {
 public:
  [[gnu::noinline]] Group(const GroupSettings& settings, const ParameterCollector& parameters)
      : buckets(parameters.buckets(settings.optimizer)), initial_lr(settings.rule.lr), settings_(settings) {}

  /// Allocates the optimizer's state for these parameters.
  [[gnu::noinline]] void make_state() {
    for (ParameterBucket* bucket : *buckets) bucket->make_state(settings_.arrays.size());
    upload_settings();
  }

  const GroupSettings& settings() const { return settings_; }

  [[gnu::noinline]] void set_lr(double lr) {
    refuse_under_capture("set_lr");
    check_option(settings_.optimizer, "lr", lr);
    settings_.rule.lr = lr;
    upload_settings();
  }

  /// Throws where these settings need more state than the group has.
  [[gnu::noinline]] void check_fits(const GroupSettings& settings) const {
    if (settings.arrays.size() <= settings_.arrays.size()) return;
    fail<ValueError>({settings_.optimizer, ": these options need a ", settings.arrays.back(),
                      ", and the group was made without one. Make it with such options"});
  }

  [[gnu::noinline]] void set_settings(const GroupSettings& settings) {
    refuse_under_capture("set_options");
    check_fits(settings);
    settings_.rule = settings.rule;
    settings_.allow_unused = settings.allow_unused;
    upload_settings();
  }

  const Ref<ParameterBuckets> buckets;
  /// The rate that the group was made with. Optimizer::set_lr keeps the groups in the proportions of these.
  double initial_lr;

 private:
  static void refuse_under_capture(const char* operation) {
    if (*current_capture == 0) return;
    fail<ValueError>({"capture: the body calls ", operation, ", so every replay would set the same values. ",
                      "Call it between replays"});
  }

  void upload_settings() const {
    for (ParameterBucket* bucket : *buckets) {
      bucket->upload(*bucket->state, offsetof(StateHeader, rule), &settings_.rule, sizeof settings_.rule);
    }
  }

  GroupSettings settings_;
};

/// A Method is an optimizer's options. It has `checked_settings()`, `with(changes)`, `visit(f)` for files, and
/// `with_rule(arrays, f)`.
template <class Method>
struct GroupWith final : Group {
  GroupWith(const Method& options, const ParameterCollector& parameters)
      : Group(options.checked_settings(), parameters), made_with(options), current(options) {}

  // The rate in both may be out of date.
  const Method made_with;
  Method current;
};

/// A shared handle to one group of an optimizer. Captured steps follow what is set through it, and nothing here waits
/// for the device.
template <class Method>
class OptimizerGroup {
 public:
  /// For the library.
  explicit OptimizerGroup(Group& group) : group_(static_cast<GroupWith<Method>*>(&group)) {}
  GroupWith<Method>& state() const { return *group_; }

  // Moving copies too, so that no handle is ever empty.
  OptimizerGroup(const OptimizerGroup&) = default;
  OptimizerGroup& operator=(const OptimizerGroup&) = default;
  ~OptimizerGroup() = default;

  double lr() const { return group_->settings().rule.lr; }
  void set_lr(double lr) const { group_->set_lr(lr); }

  Method options() const {
    Method options = group_->current;
    options.lr = lr();
    return options;
  }

  /// Those that are not named stay as they are.
  void set_options(const typename Method::Changes& named) const {
    const Method options = this->options().with(named);
    group_->set_settings(options.checked_settings());
    group_->current = options;
  }

 private:
  Ref<GroupWith<Method>> group_;
};

}  // namespace sinter::detail
