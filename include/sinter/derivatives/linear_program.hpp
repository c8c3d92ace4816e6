#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "sinter/derivatives/components.hpp"

// `grad` calls its function once, with a tangent that it does not know yet: the seed. Whatever is computed from the
// seed is pending. It is kept as a step that owns its other operands, and those steps are a linear program that can be
// run later, for any value of the seed.

namespace sinter::detail {

/// What a run of pending steps is for.
struct RunPurpose {
  /// Without them, a backward pass reaches nothing but what the run was given.
  bool keeps_histories = true;
  /// Or only the tape that the run leaves.
  bool needs_values = true;
};

/// A step, or without inputs a seed. The tape sees its inputs, and so holds them back until what reads it has run.
template <class Device>
class Pending : public History<Device> {
 public:
  [[gnu::noinline]] Pending(const FullShape& extents, Device place, Components<Device> operands = {})
      : History<Device>(extents.dims(), place), inputs(std::move(operands)) {
    this->is_pending = true;
    for (const Component<Device>& input : inputs) this->add_input(input.history.get());
  }

  /// `values` stand for its inputs.
  virtual Component<Device> compute(const Components<Device>& /*values*/, RunPurpose /*purpose*/) const { return {}; }

  /// It stands in expressions with a storage that is never read.
  [[gnu::noinline]] Component<Device> placeholder(int element_size) {
    const Ref<Pending> self(this);
    const StorageRef unread = Runtime<Device>::allocate(this->device, sizeof(double));
    const Operand element = dense_operand(unread.get(), unread->data, single_element, element_size);
    return {repeated_element(element, element_size, this->shape), this};
  }

  static constexpr std::ptrdiff_t unlisted = -1;

  Components<Device> inputs;
  /// Its place in the program that is being listed.
  std::ptrdiff_t place_in_list = unlisted;
};

template <class Device>
Pending<Device>* pending_of(const Component<Device>& x) {
  return x.is_pending() ? static_cast<Pending<Device>*>(x.history.get()) : nullptr;
}

template <class Device>
bool any_pending(const Components<Device>& components) {
  bool found = false;
  for (const Component<Device>& component : components) found |= component.is_pending();
  return found;
}

/// A step that is `function(values, purpose)`.
template <class Device, class Function>
class PendingCall final : public Pending<Device> {
 public:
  PendingCall(const FullShape& extents, Device place, Components<Device> operands, Function function)
      : Pending<Device>(extents, place, std::move(operands)), function_(std::move(function)) {}

  Component<Device> compute(const Components<Device>& values, RunPurpose purpose) const override {
    return function_(values, purpose);
  }

 private:
  Function function_;
};

/// `function(inputs, purpose)`, which gives elements of type T: now, or once none of the inputs is pending.
template <class T, class Device, class Function>
Component<Device> call_when_known(Device device, const FullShape& shape, Components<Device> inputs, Function function) {
  if (!any_pending(inputs)) return function(inputs, RunPurpose{});
  return (new PendingCall<Device, Function>(shape, device, std::move(inputs), std::move(function)))
      ->placeholder(sizeof(T));
}

/// The steps that lead from one seed to a pending value. It borrows them from that value.
template <class Device>
class LinearProgram : public Counted {
 public:
  [[gnu::noinline]] LinearProgram(const Component<Device>& result, Pending<Device>* seed);

  const Component<Device>& result() const { return result_; }
  /// The seeds of the `grad`s around this one that it reads too.
  const Components<Device>& other_seeds() const { return other_seeds_; }

  /// `others` are the values of the other seeds.
  [[gnu::noinline]] Component<Device> run(const Component<Device>& seed, const Components<Device>& others,
                                          RunPurpose purpose) const;

 private:
  void list(Pending<Device>& step);

  Component<Device> result_;
  const Pending<Device>* seed_;
  Components<Device> other_seeds_;
  /// Each after its inputs.
  std::vector<Pending<Device>*> steps_;
  /// For each pending input of each step in turn, its place among the steps.
  std::vector<std::size_t> sources_;
};

template <class Device>
LinearProgram<Device>::LinearProgram(const Component<Device>& result, Pending<Device>* seed)
    : result_(result), seed_(seed) {
  struct Unlisting {
    ~Unlisting() {
      for (Pending<Device>* step : steps) step->place_in_list = Pending<Device>::unlisted;
    }
    const std::vector<Pending<Device>*>& steps;
  };
  const Unlisting unlisting{steps_};
  // A loop instead of a recursion, which a long program would take beyond the stack.
  std::vector<Pending<Device>*> waiting{pending_of(result)};
  while (!waiting.empty()) {
    Pending<Device>& step = *waiting.back();
    const std::size_t before = waiting.size();
    for (const Component<Device>& input : step.inputs) {
      Pending<Device>* source = pending_of(input);
      if (source != nullptr && source->place_in_list == Pending<Device>::unlisted) waiting.push_back(source);
    }
    if (waiting.size() != before) continue;
    waiting.pop_back();
    if (step.place_in_list == Pending<Device>::unlisted) list(step);
  }
}

template <class Device>
void LinearProgram<Device>::list(Pending<Device>& step) {
  steps_.push_back(&step);
  step.place_in_list = static_cast<std::ptrdiff_t>(steps_.size() - 1);
  for (const Component<Device>& input : step.inputs) {
    if (input.is_pending()) sources_.push_back(static_cast<std::size_t>(pending_of(input)->place_in_list));
  }
  if (step.inputs.empty() && &step != seed_) other_seeds_.emplace_back(Operand{}, &step);
}

template <class Device>
Component<Device> LinearProgram<Device>::run(const Component<Device>& seed, const Components<Device>& others,
                                             RunPurpose purpose) const {
  Components<Device> results;
  auto source = sources_.begin();
  auto other = others.begin();
  for (const Pending<Device>* step : steps_) {
    step->check();
    Components<Device> values;
    for (const Component<Device>& input : step->inputs) {
      values.push_back(input.is_pending() ? results[*source++] : purpose.keeps_histories ? input : input.detached());
    }
    results.push_back(step == seed_ ? seed : values.empty() ? *other++ : step->compute(values, purpose));
  }
  return results.back();
}

}  // namespace sinter::detail
