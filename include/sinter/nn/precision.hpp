#pragma once

// Mixed precision. A layer with float parameters takes 16-bit input and gives 16-bit output, and its gradients are
// float. Each function here makes a parameter fit an input of type X, and gives it as it is for any other input.

#include <concepts>
#include <utility>

#include "sinter/lower/cast_operand.hpp"
#include "sinter/lower/unrounded.hpp"

namespace sinter::detail {

template <class X, class W>
concept IsMixedPrecision = Half<ValueOf<X>> && std::same_as<ValueOf<W>, float>;

/// For a product, whose operands have one type. The product reads the cast in place where it can.
template <class X, class W>
decltype(auto) rounded_for(W&& parameter) {
  if constexpr (IsMixedPrecision<X, W>) {
    return map_nodes<ValueOf<X>>(CastParameter<ValueOf<X>>{}, std::forward<W>(parameter));
  } else {
    return std::forward<W>(parameter);
  }
}

/// For any other operation, which computes in float and so can use all of the parameter's digits.
template <class X, class W>
decltype(auto) unrounded_for(W&& parameter) {
  if constexpr (IsMixedPrecision<X, W>) {
    return map_nodes<ValueOf<X>>(StaysFloat{}, std::forward<W>(parameter));
  } else {
    return std::forward<W>(parameter);
  }
}

}  // namespace sinter::detail
