#pragma once

// Calls as PyTorch spells them. Each is a compile error that gives our spelling.

#include <initializer_list>

#include "sinter/core/pack.hpp"
#include "sinter/core/tensor.hpp"

namespace sinter {
namespace detail::misspelt {

// Arguments reach these through a conversion, so that any other function of the same name is the better match.
// NOLINTBEGIN(google-explicit-constructor)

struct SomeTensor {
  template <TensorLike X>
  SomeTensor(const X& /*x*/) {}
};

struct SomeTensors {
  template <TensorLike X>
  SomeTensors(std::initializer_list<X> /*xs*/) {}
};

struct SomeAxes {
  template <Number N>
  SomeAxes(N /*axis*/) {}
  SomeAxes(std::initializer_list<int> /*axes*/) {}
};

struct Anything {
  template <class X>
  Anything(const X& /*x*/) {}
};

// NOLINTEND(google-explicit-constructor)

}  // namespace detail::misspelt

// A template cannot give a function its name.
#define SINTER_MISSPELT(name, First, Second, cure)                                             \
  template <int... Axes>                                                                       \
  auto name(detail::misspelt::First, detail::misspelt::Second, detail::misspelt::Anything = 0, \
            detail::misspelt::Anything = 0) {                                                  \
    static_assert(detail::never<detail::Ints<Axes...>>, "sinter: " cure);                      \
  }
#define SINTER_MISSPELT_AXIS(name, spelling) \
  SINTER_MISSPELT(name, SomeTensor, SomeAxes, "an axis is a template argument; write " #name spelling)
#define SINTER_MISSPELT_REDUCTION(name) SINTER_MISSPELT_AXIS(name, "<Axis>(x), or " #name "<Axis>(x, keepdims)")

SINTER_MISSPELT_REDUCTION(sum)
SINTER_MISSPELT_REDUCTION(mean)
SINTER_MISSPELT_REDUCTION(prod)
SINTER_MISSPELT_REDUCTION(var)
SINTER_MISSPELT_REDUCTION(biased_var)
SINTER_MISSPELT_REDUCTION(stddev)
SINTER_MISSPELT_REDUCTION(logsumexp)
SINTER_MISSPELT_REDUCTION(argmax)
SINTER_MISSPELT_REDUCTION(argmin)
SINTER_MISSPELT_REDUCTION(any)
SINTER_MISSPELT_REDUCTION(all)
SINTER_MISSPELT_AXIS(max, "<Axis>(x), or maximum(x, number) for the larger of two")
SINTER_MISSPELT_AXIS(min, "<Axis>(x), or minimum(x, number) for the smaller of two")
SINTER_MISSPELT_AXIS(softmax, "<Axis>(x)")
SINTER_MISSPELT_AXIS(log_softmax, "<Axis>(x)")
SINTER_MISSPELT_AXIS(cumsum, "<Axis>(x)")
SINTER_MISSPELT_AXIS(cumprod, "<Axis>(x)")
SINTER_MISSPELT_AXIS(sort, "<Axis>(x)")
SINTER_MISSPELT_AXIS(argsort, "<Axis>(x)")
SINTER_MISSPELT_AXIS(topk, "<Axis>(x, k)")
SINTER_MISSPELT_AXIS(squeeze, "<Axis>(x)")
SINTER_MISSPELT_AXIS(unsqueeze, "<Axis>(x)")
SINTER_MISSPELT_AXIS(transpose, "<A, B>(x)")
SINTER_MISSPELT_AXIS(permute, "<2, 0, 1>(x)")
SINTER_MISSPELT_AXIS(select, "<Axis>(x, i)")
SINTER_MISSPELT_AXIS(slice, "<Axis>(x, begin, end)")
SINTER_MISSPELT_AXIS(chunk, "<Axis, Count>(x)")
SINTER_MISSPELT_AXIS(index_add, "<Axis>(target, indices, values)")
SINTER_MISSPELT(index_copy, SomeTensor, SomeAxes,
                "an axis is a template argument, and the indices are a tensor; write index_copy<Axis>(target, indices, "
                "values), or select<Axis>(target, i).assign(values)")
SINTER_MISSPELT(rope, SomeTensor, SomeAxes,
                "the positions of rope are an integer tensor; pass full<Index>({1}, position, device)")
SINTER_MISSPELT(quantize, SomeTensor, SomeAxes, "the group is an option; write quantize(w, {.group = 32})")
SINTER_MISSPELT(norm, SomeTensor, SomeAxes,
                "norm is the 2-norm and takes no p, and an axis is a template argument; write norm(x) or "
                "norm<Axis>(x), or sum(abs(x)) for p = 1")
SINTER_MISSPELT(multinomial, SomeTensor, SomeAxes,
                "multinomial makes one draw for each row; write multinomial(weights), or broadcast them for more")
SINTER_MISSPELT(take, SomeTensor, SomeTensor,
                "take needs its axis as a template argument; write take<Axis>(x, indices)")
SINTER_MISSPELT(concat, SomeTensors, SomeAxes, "an axis is a template argument; write concat<Axis>(a, b)")
SINTER_MISSPELT(stack, SomeTensors, SomeAxes, "an axis is a template argument; write stack<Axis>(a, b)")
SINTER_MISSPELT(max, SomeTensor, SomeTensor, "max is a reduction; for the larger of two, write maximum(a, b)")
SINTER_MISSPELT(min, SomeTensor, SomeTensor, "min is a reduction; for the smaller of two, write minimum(a, b)")
SINTER_MISSPELT(max, SomeAxes, SomeTensor, "max is a reduction; for the larger of two, write maximum(a, b)")
SINTER_MISSPELT(min, SomeAxes, SomeTensor, "min is a reduction; for the smaller of two, write minimum(a, b)")

#undef SINTER_MISSPELT_REDUCTION
#undef SINTER_MISSPELT_AXIS
#undef SINTER_MISSPELT

}  // namespace sinter
