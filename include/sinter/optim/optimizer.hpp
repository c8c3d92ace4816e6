#pragma once

#include <cstddef>

#include "sinter/optim/clip.hpp"
#include "sinter/optim/group.hpp"

namespace sinter {
namespace detail {

/// What all optimizers do. Like a module, an optimizer is a shared handle.
class Optimizer {
 public:
  struct State : Counted {
    const char* name() const { return groups[0]->settings().optimizer; }
    /// The bucket whose StateHeader speaks for the whole optimizer.
    ParameterBucket& leader() const { return *buckets[0]; }

    RefList<Group> groups;
    /// Those of all groups, which keep them alive.
    SmallVector<ParameterBucket*> buckets;
  };

  // Moving copies too, so that no handle is ever empty.
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  ~Optimizer() = default;

  /// The next backward pass starts the gradients afresh.
  void zero_grad() const {
    for (ParameterBucket* bucket : state_->buckets) bucket->clear_gradients();
  }

  /// Updates every parameter. Unless `allow_unused`, one that has no gradient is an error, and then none is updated.
  void step() const { step_unless_overflowed(false); }

  /// The steps taken, those of replays and of a loaded file included. Waits for the device.
  [[gnu::noinline]] Index steps() const {
    Index steps = 0;
    state_->leader().download(*state_->leader().state, offsetof(StateHeader, steps), &steps, sizeof steps);
    return steps;
  }

  Index group_count() const { return state_->groups.size(); }

  /// That of the first group.
  double lr() const { return state_->groups[0]->settings().rule.lr; }

  /// Sets the first group's rate, and the others' in the proportion that they were made with. Captured steps follow it
  /// too. Does not wait for the device.
  [[gnu::noinline]] void set_lr(double lr) const {
    for (const Group* group : state_->groups) check_option(state_->name(), "lr", in_proportion(*group, lr));
    for (Group* group : state_->groups) group->set_lr(in_proportion(*group, lr));
  }

  /// optim::clip_grad_norm for this optimizer's parameters.
  GradientNorm clip_grad_norm(double max_norm) const { return clip_gradients(state_->buckets, max_norm); }

  /// For the library.
  const State& state() const { return *state_; }
  /// For the library. With `may_have_overflowed`, the device skips the step if the leader's header says so.
  [[gnu::noinline]] void step_unless_overflowed(bool may_have_overflowed) const {
    require_gradients();
    ParameterBucket& leader = state_->leader();
    for (ParameterBucket* bucket : state_->buckets) {
      bucket->update(*bucket, {.is_leader = bucket == &leader, .guard = may_have_overflowed ? &leader : nullptr});
    }
  }
  /// For the library.
  [[gnu::noinline]] void require_gradients() const {
    for (const Group* group : state_->groups) {
      if (group->settings().allow_unused) continue;
      for (const ParameterBucket* bucket : *group->buckets) {
        if (const ParameterBucket::Member* unused = bucket->first_without_gradient()) refuse_unused(*unused, *group);
      }
    }
  }

 protected:
  [[gnu::noinline]] explicit Optimizer(Group* first) { adopt(first); }

  /// Takes a new group, or frees it and throws.
  [[gnu::noinline]] Group& adopt(Group* added) const {
    const Ref<Group> group(added);
    if (*current_capture != 0) {
      fail<ValueError>(
          {"capture: the body makes an optimizer or a group, so every replay would reset it. ", "Make it beforehand"});
    }
    for (int earlier = 0; earlier < state_->groups.size(); ++earlier) refuse_shared(earlier, *group);
    group->make_state();
    state_->groups.add(group.get());
    for (ParameterBucket* bucket : *group->buckets) state_->buckets.push_back(bucket);
    return *group;
  }

  [[gnu::noinline]] Group& group_at(Index position) const {
    if (position < 0 || position >= group_count()) {
      fail<IndexError>({state_->name(), ": there is no group ", position, " among ", group_count()});
    }
    return *state_->groups[static_cast<int>(position)];
  }

 private:
  double in_proportion(const Group& group, double first_lr) const {
    const double first_initial_lr = state_->groups[0]->initial_lr;
    if (group.initial_lr == first_initial_lr) return first_lr;
    if (first_initial_lr == 0) {
      fail<ValueError>({state_->name(), ": set_lr keeps the groups in proportion, and the first was made with a rate ",
                        "of 0. Set each rate with group(i).set_lr"});
    }
    return first_lr * (group.initial_lr / first_initial_lr);
  }

  void refuse_shared(int earlier, const Group& added) const {
    for (const ParameterBucket::Member* member : added.buckets->by_address) {
      const ParameterBucket::Member* same = state_->groups[earlier]->buckets->find(*member);
      if (same == nullptr) continue;
      fail<ValueError>({"add_group: the parameter '", member->name, "' of shape ", member->shape(), " is in group ",
                        earlier, " already, as '", same->name, "'. Give each parameter to one group"});
    }
  }

  [[noreturn]] void refuse_unused(const ParameterBucket::Member& unused, const Group& group) const {
    int position = 0;
    while (state_->groups[position] != &group) ++position;
    fail<ValueError>({state_->name(), ": the parameter '", unused.name, "' of shape ", unused.shape(),
                      group_count() > 1 ? text({" in group ", position}) : "", " got no gradient. Call ",
                      "zero_grad(), backward() and step() in that order, and track the input of every branch, as in ",
                      "model(track(x)). If it is unused on purpose, pass {.allow_unused = true} or use nn::freeze"});
  }

  Ref<State> state_{new State};
};

/// Its `parameters` are a module, or a vector or braced list of variables and modules.
template <class Method>
class OptimizerWith : public Optimizer {
 public:
  explicit OptimizerWith(ParameterList<Method> parameters, const Method& options = {})
      : Optimizer(new GroupWith<Method>(options, parameters)) {}

  /// Or else `SGD({w})` could also mean a copy of `SGD{w}`.
  template <MayHoldParameters X>
  explicit OptimizerWith(const X (&only)[1]) : OptimizerWith(ParameterList<Method>(only[0])) {}

  /// More parameters, with options of their own. Those that are not named are the constructor's. A parameter that is
  /// in a group already is an error, which changes nothing.
  OptimizerGroup<Method> add_group(ParameterList<Method> parameters,
                                   const typename Method::Changes& options = {}) const {
    return OptimizerGroup<Method>(adopt(new GroupWith<Method>(group(0).state().made_with.with(options), parameters)));
  }

  /// Group 0 is the constructor's.
  OptimizerGroup<Method> group(Index position) const { return OptimizerGroup<Method>(group_at(position)); }
};

}  // namespace detail

namespace optim {

inline void set_lr(const detail::Optimizer& optimizer, double lr) { optimizer.set_lr(lr); }

inline detail::GradientNorm clip_grad_norm(const detail::Optimizer& optimizer, double max_norm) {
  return optimizer.clip_grad_norm(max_norm);
}

}  // namespace optim
}  // namespace sinter
