#pragma once

// Calling either module alike, and reading its parameters.

#include <string>
#include <tuple>
#include <vector>

#include "plain.hpp"
#include "sinter/nn.hpp"

namespace sinter::test::recurrent {

template <class M>
inline constexpr bool is_lstm = false;
template <class T>
inline constexpr bool is_lstm<nn::LSTM<T, Device>> = true;

/// Outputs, h and c. A GRU has no c, so it ignores that, and gives h twice.
template <class M, class X, class State, class... Lengths>
auto call(const M& module, const X& x, const State& h, [[maybe_unused]] const State& c, const Lengths&... lengths) {
  if constexpr (is_lstm<M>) {
    const auto [outputs, state] = module(x, {h, c}, lengths...);
    return std::vector{outputs, std::get<0>(state), std::get<1>(state)};
  } else {
    const auto [outputs, state] = module(x, h, lengths...);
    return std::vector{outputs, state, state};
  }
}

template <class M>
std::vector<Values> parameters_of(const M& module) {
  std::vector<Values> all;
  detail::visit_state(module, [&](const std::string& /*name*/, const auto& p) { all.push_back(values(p.value())); });
  return all;
}

template <class M>
std::vector<Values> gradients_of(const M& module) {
  std::vector<Values> all;
  detail::visit_state(module, [&](const std::string& /*name*/, const auto& p) { all.push_back(values(p.grad())); });
  return all;
}

inline Tensor<Index, 1, Device> lengths_of(const Sizes& lengths) {
  return from_vector<Index>(lengths, {lengths.size()}, device);
}

}  // namespace sinter::test::recurrent
