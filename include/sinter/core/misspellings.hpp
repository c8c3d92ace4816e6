#pragma once

// What a user of PyTorch may try on a tensor, a Variable or an expression. Each is a compile error that gives our
// spelling.

#include "sinter/core/element.hpp"

// A namespace of its own, so that a tensor does not bring the names of sinter::detail into the user's calls.
namespace sinter::detail::misspelt {

struct Operators {
  template <class X>
  auto operator[](const X& /*index*/) const {
    static_assert(
        never<X>,
        "sinter: there is no x[i]; write select<0>(x, i) for a row, x(i, j) for an element, or take<0>(x, indices)");
  }

  /// Were it implicit, a call to a function that has overloads for a number and for a tensor would be ambiguous.
  template <Number N>
  explicit operator N() const {
    static_assert(never<N>, "sinter: a tensor does not turn into a number by itself; write x.item()");
    return {};
  }
};

}  // namespace sinter::detail::misspelt
