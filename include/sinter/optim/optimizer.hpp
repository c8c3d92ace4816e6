#pragma once

#include <span>

#include "sinter/optim/clip.hpp"

namespace sinter {
namespace detail {

[[gnu::noinline]] inline void check_option(const char* optimizer, const char* option, double value) {
  if (math::isfinite(value) && value >= 0) return;
  fail<ValueError>({optimizer, ": ", option, " must be finite and at least 0, not ", value});
}

struct OptimizerSettings {
  const char* name;
  double lr;
  bool allow_unused;
  /// PyTorch's names for the arrays that each parameter has.
  std::span<const char* const> arrays;
  bool counts_steps;
};

/// What all optimizers do. Like a module, an optimizer is a shared handle.
class Optimizer {
 public:
  struct State : Counted, OptimizerSettings {
    State(const OptimizerSettings& settings, const Ref<ParameterGroups>& its_groups)
        : OptimizerSettings(settings), groups(its_groups) {}

    Ref<ParameterGroups> groups;
    /// The options of the update rule, such as AdamOptions, without their type.
    PlainCopy method;
  };

  // Moving copies too, so that no handle is ever empty.
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  ~Optimizer() = default;

  /// The next backward pass starts the gradients afresh.
  void zero_grad() const {
    for (ParameterGroup* group : *state_->groups) group->clear_gradients();
  }

  /// Updates every parameter. Unless `allow_unused`, one that has no gradient is an error, and then none is updated.
  [[gnu::noinline]] void step() const {
    if (!state_->allow_unused) require_gradients();
    for (ParameterGroup* group : *state_->groups) group->update(*group, state_->method.get());
  }

  double lr() const { return state_->lr; }

  /// Captured steps follow it too. Does not wait for the device.
  [[gnu::noinline]] void set_lr(double lr) const {
    if (*current_capture != 0) {
      fail<ValueError>(
          {"capture: the body calls set_lr, so every replay would set this rate. Call it between replays"});
    }
    check_option(state_->name, "lr", lr);
    state_->lr = lr;
    for (ParameterGroup* group : *state_->groups) group->upload(*group->state, group->lr_at, &lr, sizeof lr);
  }

  /// optim::clip_grad_norm for this optimizer's parameters.
  GradientNorm clip_grad_norm(double max_norm) const { return clip_gradients(*state_->groups, max_norm); }

  /// For the library.
  const State& state() const { return *state_; }

 protected:
  [[gnu::noinline]] Optimizer(const OptimizerSettings& settings, const void* method, std::size_t method_size,
                              const ParameterCollector& parameters)
      : state_(new State(settings, parameters.groups(settings.name))) {
    state_->method.set(method, method_size, alignof(double));
    if (*current_capture != 0) {
      fail<ValueError>({"capture: the body makes an optimizer, so every replay would reset it. Make it beforehand"});
    }
    for (ParameterGroup* group : *state_->groups) group->make_state(state_->arrays.size());
    set_lr(state_->lr);
  }

 private:
  void require_gradients() const {
    for (ParameterGroup* group : *state_->groups) {
      const ParameterGroup::Member* unused = group->first_without_gradient();
      if (unused == nullptr) continue;
      fail<ValueError>({state_->name, ": the parameter '", unused->name, "' of shape ", unused->shape(),
                        " got no gradient. Call ",
                        "zero_grad(), backward() and step() in that order, and track the input of every branch, as in ",
                        "model(track(x)). If it is unused on purpose, pass {.allow_unused = true} or use nn::freeze"});
    }
  }

  Ref<State> state_;
};

/// A Method is an optimizer's options, with `checked_settings()` and, for ParameterGroup, `with_rule(f)`.
template <class Method>
class OptimizerWith : public Optimizer {
 public:
  /// Takes a module, or a vector or braced list of variables and modules.
  explicit OptimizerWith(ParameterList<Method> parameters, const Method& options = {})
      : Optimizer(options.checked_settings(), &options, sizeof options, parameters) {}

  /// Or else `SGD({w})` could also mean a copy of `SGD{w}`.
  template <MayHoldParameters X>
  explicit OptimizerWith(const X (&only)[1]) : OptimizerWith(ParameterList<Method>(only[0])) {}
};

}  // namespace detail

namespace optim {

inline void set_lr(const detail::Optimizer& optimizer, double lr) { optimizer.set_lr(lr); }

inline detail::GradientNorm clip_grad_norm(const detail::Optimizer& optimizer, double max_norm) {
  return optimizer.clip_grad_norm(max_norm);
}

}  // namespace optim
}  // namespace sinter
