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

/// The rule is the list of terms, up to one without an input. A product takes a bias along, where it can.
template <class T, class Device>
void pass_to_terms(const void* rule, Evaluation<Device>& evaluation, const Gradient& gradient) {
  using Share = typename LinearTerms<Device>::Share;
  const auto* const terms = static_cast<const Share*>(rule);
  const auto share_of = [&](const Share* term) {
    return Gradient{gradient.tensor, gradient.factor * term->factor, gradient.is_uniform};
  };
  const Share* product = nullptr;
  const Share* bias = nullptr;
  for (const Share* term = terms; Abilities<Device>::fuses_products && term->input != nullptr; ++term) {
    const History<Device>& input = *term->input;
    if (input.shape == gradient.shape()) {
      if (input.rule_with_bias != nullptr && input.has_no_other_gradient()) product = term;
    } else if (input.shape == full_shape(gradient.shape().dims(1))) {
      bias = term;
    }
  }
  const bool shares_launch = product != nullptr && bias != nullptr;
  for (const Share* term = terms; term->input != nullptr; ++term) {
    if (!shares_launch || (term != product && term != bias))
      Backward<T, Device>(evaluation).give(term->input, share_of(term));
  }
  if (shares_launch)
    product->input->rule_with_bias(product->input->rule(), evaluation, share_of(product), bias->input,
                                   share_of(bias).factor);
}

template <class T, class Device>
[[gnu::noinline]] History<Device>* linear_entry(Recording<Device>& recording, LinearTerms<Device>& sum, Dims shape) {
  using Share = typename LinearTerms<Device>::Share;
  if (sum.terms.empty()) return nullptr;
  History<Device>* entry = recording.new_entry(shape, {sum.terms[0].input});
  for (int i = 1; i < sum.terms.size(); ++i) entry->add_input(sum.terms[i].input);
  sum.terms.push_back({nullptr, 0});
  entry->set_rule(&pass_to_terms<T, Device>, sum.terms.begin(),
                  static_cast<std::size_t>(sum.terms.size()) * sizeof(Share), alignof(Share));
  return entry;
}

}  // namespace sinter::detail
