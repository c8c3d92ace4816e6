#pragma once

#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

template <class Part>
void set_frozen(const Part& part, bool is_frozen) {
  if constexpr (is_parameter<Part>) {
    trainable_of(part, "freeze")->set_frozen(is_frozen);
  } else {
    static_assert(IsModule<Part> || IsList<Part>,
                  "sinter: freeze takes a module, an nn::Parameter, or a vector of them; for a Variable, use detach");
    visit_state(part, [&]<class State>(const std::string& /*name*/, const State& state) {
      if constexpr (is_parameter<State>) set_frozen(state, is_frozen);
    });
  }
}

}  // namespace detail

namespace nn {

/// The parameters of a module, or of a vector of them, or one parameter, get no gradient from now on and lose the one
/// that they have. Optimizers and clipping pass over them. Gradients still flow through to what comes before.
template <class Part>
void freeze(const Part& part) {
  detail::set_frozen(part, true);
}

template <class Part>
void unfreeze(const Part& part) {
  detail::set_frozen(part, false);
}

}  // namespace nn
}  // namespace sinter
