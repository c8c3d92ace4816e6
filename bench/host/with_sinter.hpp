#pragma once

#include "../operands.hpp"
#include "cases.hpp"

namespace bench {

template <class... Extents>
auto input(int seed, float scale, Extents... extents) {
  return seeded(sinter::Host{}, seed, scale, extents...);
}

/// Times assigning `expression()` to a tensor that exists already.
template <class Expression>
Run assigning(Expression expression) {
  const auto out = sinter::zeros_like(expression());
  return {timing([=] { out.assign(expression()); }), [=] { return out.assign(expression()), out.to_vector(); }};
}

/// Times a function that makes a new tensor.
template <class Function>
Run giving(Function function) {
  return {timing(function), [=] { return function().to_vector(); }};
}

Run sinter_matrix_case(const Case& task, bool is_stepwise);
Run sinter_product_case(const Case& task, bool is_stepwise);
Run sinter_network_case(const Case& task, bool is_stepwise);
Run sinter_policy_case(const Case& task);
Run sinter_physics_case(const Case& task);
Run sinter_convolution_case(const Case& task, bool is_stepwise);

}  // namespace bench
