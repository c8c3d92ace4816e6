#pragma once

#include "sinter/autograd/pullback.hpp"

namespace sinter::detail {

/// Where the results of a Pullback go. A kernel has one for each operand that is a Variable, but only at run time is it
/// known which are the same, which are broadcast and which want no gradient. A result that is not needed repeats one
/// that is, to the same address, and so costs no memory.
template <class T, class Device>
class PullbackOutputs {
 public:
  /// Writes the description of each result for the kernel, and its target.
  [[gnu::noinline]] PullbackOutputs(Backward<T, Device> pass, History<Device>* const* inputs, int count,
                                    const FullShape& shape, PullbackOutput<T>* outputs, Operand* targets);
  PullbackOutputs(const PullbackOutputs&) = delete;
  PullbackOutputs& operator=(const PullbackOutputs&) = delete;
  [[gnu::noinline]] ~PullbackOutputs() = default;

  /// The tensor of the gradient that result i is added to.
  Wide<T, Device> previous(int i) const { return pass_.wide(destinations_[chosen_[i]].sum.previous.tensor); }

  /// After the kernel: hands over what could not be written in place.
  [[gnu::noinline]] void finish() const;

 private:
  struct Destination {
    History<Device>* input;
    bool is_temporary;
    Accumulation sum;
    /// A bit for each operand whose gradient goes here.
    unsigned merged = 0;
  };

  void add_destination(History<Device>* input, const FullShape& shape) {
    bool is_temporary = input == nullptr || input->shape != shape;
    for (const Destination& other : destinations_) {
      is_temporary = is_temporary || (!other.is_temporary && keeper_of(other.input) == keeper_of(input));
    }
    destinations_.push_back(
        {input, is_temporary, is_temporary ? pass_.accumulate_in_temporary(shape) : pass_.accumulate_in(*input)});
  }

  Backward<T, Device> pass_;
  SmallVector<Destination> destinations_;
  SmallVector<int, most_merged> chosen_;
};

template <class T, class Device>
PullbackOutputs<T, Device>::PullbackOutputs(Backward<T, Device> pass, History<Device>* const* inputs, int count,
                                            const FullShape& shape, PullbackOutput<T>* outputs, Operand* targets)
    : pass_(pass) {
  const bool merges = count <= most_merged;
  for (int i = 0; i < count; ++i) {
    chosen_.push_back(0);
    if (inputs[i] == nullptr && merges) continue;
    const bool may_share = merges || inputs[i] == nullptr;
    int& place = chosen_[i];
    while (place < destinations_.size() && !(may_share && destinations_[place].input == inputs[i])) ++place;
    if (place == destinations_.size()) add_destination(inputs[i], shape);
    if (merges) destinations_[place].merged |= 1U << i;
  }
  for (int i = 0; i < count; ++i) {
    const Destination& destination = destinations_[chosen_[i]];
    outputs[i] = {Weighted<T>::of(destination.sum.previous), destination.merged};
    targets[i] = destination.sum.target;
  }
}

template <class T, class Device>
void PullbackOutputs<T, Device>::finish() const {
  for (const Destination& destination : destinations_) {
    if (destination.is_temporary) pass_.give(destination.input, {destination.sum.target});
  }
}

}  // namespace sinter::detail
