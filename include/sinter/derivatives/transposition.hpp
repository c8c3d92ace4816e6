#pragma once

#include <utility>

#include "sinter/autograd/recorder.hpp"
#include "sinter/derivatives/linear_program.hpp"

// The tangent of a function of one element is the dot product of its gradient and the seed. So the gradient is an
// ordinary backward pass through the linear program, to the seed. And the dot product of that gradient and the gradient
// that comes back to it is the same program with that as its seed, so a backward pass through this is its rule.

namespace sinter::detail {

/// T and Result are the element types of the seed and of the program's result.
template <class T, class Result, class Device>
class Transposition {
 public:
  /// The gradient of a tangent of one element with respect to a seed.
  [[gnu::noinline]] static Component<Device> of(const Component<Device>& tangent, Pending<Device>& seed) {
    if (!tangent.is_pending()) return zero_component(seed.device, sizeof(T), seed.shape);
    const Transposition transposition(Ref(new LinearProgram<Device>(tangent, &seed)), seed.shape, seed.device);
    const Component<Device> gradient =
        call_when_known<T>(seed.device, seed.shape, transposition.program_->other_seeds(), transposition);
    if (gradient.is_pending()) gradient.history->add_input(tangent.history.get());
    return gradient;
  }

  Component<Device> operator()(const Components<Device>& other_seeds, RunPurpose purpose) const {
    const Component<Device> value = value_for(other_seeds);
    const Ref<GradientEntry> entry(new GradientEntry(*this, other_seeds, purpose.keeps_histories));
    return {value.elements, entry.get()};
  }

 private:
  using C = Computed<T>;

  class GradientEntry final : public History<Device> {
   public:
    GradientEntry(const Transposition& of, Components<Device> other_seeds, bool keeps_histories)
        : History<Device>(of.shape_.dims(), of.device_),
          program_(of.program_),
          other_seeds_(std::move(other_seeds)),
          keeps_histories_(keeps_histories) {
      if (keeps_histories) this->add_input(program_->result().history.get());
      for (const Component<Device>& other : other_seeds_) this->add_input(other.history.get());
      this->set_rule([this](Backward<C, Device> pass, const Gradient& incoming) {
        const Component<Device> product = program_->run(elements_of(pass, incoming), other_seeds_, {keeps_histories_});
        pass_one_back(product);
      });
    }

   private:
    void retire() noexcept override {
      program_ = {};
      other_seeds_.clear();
      History<Device>::retire();
    }

    Ref<LinearProgram<Device>> program_;
    Components<Device> other_seeds_;
    bool keeps_histories_;
  };

  Transposition(Ref<LinearProgram<Device>> program, const FullShape& shape, Device device)
      : program_(std::move(program)), shape_(shape), device_(device) {}

  Component<Device> value_for(const Components<Device>& other_seeds) const {
    Components<Device> constants;
    for (const Component<Device>& other : other_seeds) constants.push_back(other.detached());
    // An entry without a rule keeps what it collects.
    const Ref<History<Device>> collector(new History<Device>(shape_.dims(), device_));
    Component<Device> zeros = zero_component(device_, sizeof(T), shape_);
    pass_one_back(
        program_->run({zeros.elements, collector.get()}, constants, {.keeps_histories = false, .needs_values = false}));
    if (!collector->has_collected()) return zeros;
    Evaluation<Device> evaluation(device_);
    return elements_of(evaluation, collector->gradient);
  }

  /// Within a running backward pass, this one stops at the entries that the other has yet to run.
  static void pass_one_back(const Component<Device>& number) {
    if (number.history) run_backward<Computed<Result>>(number.history.get(), Dims{nullptr, 0});
  }

  static Component<Device> elements_of(Backward<C, Device> pass, const Gradient& gradient) {
    const Operand elements = pass.in_memory(gradient);
    if constexpr (Half<T>) {
      return converted_component<T, C>(pass.evaluation.device(), elements);
    } else {
      return {elements, nullptr};
    }
  }

  Ref<LinearProgram<Device>> program_;
  FullShape shape_;
  Device device_;
};

}  // namespace sinter::detail
