#pragma once

#include "sinter/autograd/recording.hpp"

// A sum of scaled terms hands its gradient on to each of them, with that term's factor and without a kernel.

namespace sinter::detail {

/// The terms that want a gradient.
template <class Device>
struct LinearTerms {
  struct Share {
    History<Device>* input;
    double factor;
  };

  [[gnu::noinline]] void add(History<Device>* input, double factor) {
    if (input != nullptr) terms.push_back({input, factor});
  }

  SmallVector<Share> terms;
};

template <class T, class Device>
[[gnu::noinline]] History<Device>* linear_entry(Recording<Device>& recording, LinearTerms<Device>& sum, Dims shape) {
  using Share = typename LinearTerms<Device>::Share;
  if (sum.terms.empty()) return nullptr;
  History<Device>* entry = recording.new_entry(shape, {sum.terms[0].input});
  for (int i = 1; i < sum.terms.size(); ++i) entry->add_input(sum.terms[i].input);
  // The rule is the list of terms, up to one without an input.
  sum.terms.push_back({nullptr, 0});
  const auto pass_back = [](const void* rule, Evaluation<Device>& evaluation, const Gradient& gradient) {
    for (const auto* term = static_cast<const Share*>(rule); term->input != nullptr; ++term) {
      Backward<T, Device>(evaluation)
          .give(term->input, {gradient.tensor, gradient.factor * term->factor, gradient.is_uniform});
    }
  };
  entry->set_rule(pass_back, sum.terms.begin(), static_cast<std::size_t>(sum.terms.size()) * sizeof(Share),
                  alignof(Share));
  return entry;
}

}  // namespace sinter::detail
