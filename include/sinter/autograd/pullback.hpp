#pragma once

#include <cstdint>

#include "sinter/autograd/backward.hpp"

// The backward pass of a run of elementwise operations, as one functor. For each element it computes the run's values
// again from its operands, then takes the gradient back through them. The compiler drops what no derivative reads.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// An operand of the run.
template <bool Passes>
struct RunOperand {
  static constexpr int operands = 1;
  static constexpr int gradients = Passes ? 1 : 0;
};

/// An operation of the run, whose result is computed as T.
template <class T, class Op, class... Parts>
struct RunOperation {
  static constexpr int operands = (0 + ... + Parts::operands);
  static constexpr int gradients = (0 + ... + Parts::gradients);

  static constexpr int sum_of_first(int count, std::initializer_list<int> values) {
    int sum = 0;
    for (int i = 0; i < count; ++i) sum += values.begin()[i];
    return sum;
  }
  template <int I>
  static constexpr int operands_before = sum_of_first(I, {Parts::operands...});
  template <int I>
  static constexpr int gradients_before = sum_of_first(I, {Parts::gradients...});

  Op op;
  Pack<Parts...> parts;
};

/// The value of an operation or an operand of the run, with the values under it.
template <class T, class... Parts>
struct ForwardValues {
  T value;
  Pack<Parts...> parts;
};

template <int First, bool Passes, class Operands>
SINTER_FN auto forward_pass(const RunOperand<Passes>& /*operand*/, const Operands& operands) {
  return ForwardValues<TypeAt<First, Operands>>{at<First>(operands), {}};
}

template <int First, class T, class Op, class... Parts, class Operands>
SINTER_FN auto forward_pass(const RunOperation<T, Op, Parts...>& operation, const Operands& operands);

template <class T, class Op, class... Parts>
SINTER_FN ForwardValues<T, Parts...> forward_over(const Op& op, Parts... parts) {
  if constexpr (IsUserFunctor<Op>) {
    return {result_of<Op, T>(math::sealed(op.functor(math::sealed(parts.value)...))), pack(parts...)};
  } else {
    return {result_of<Op, T>(op(parts.value...)), pack(parts...)};
  }
}

template <int First, class T, class L, class Operands, int... I>
SINTER_FN auto forward_parts(const L& operation, const Operands& operands, Ints<I...> /*parts*/) {
  return forward_over<T>(operation.op,
                         forward_pass<First + L::template operands_before<I>>(at<I>(operation.parts), operands)...);
}

template <int First, class T, class Op, class... Parts, class Operands>
SINTER_FN auto forward_pass(const RunOperation<T, Op, Parts...>& operation, const Operands& operands) {
  return forward_parts<First, T>(operation, operands, CountTo<sizeof...(Parts)>{});
}

template <class Functor, int I, class... Xs>
concept DerivesByNumber = requires(const Functor& functor, Xs... xs) { functor.template derivative<I>(xs...) + 0; };
template <class Functor, class... Xs>
concept DerivesAtOnce = requires(const Functor& functor, Xs... xs) { functor.derivative(xs...); };
template <class Slopes>
concept IsPair = requires(Slopes slopes) { slopes.second; };
template <class Op, int I, class T, class... Xs>
concept HasPullback = requires(const Op& op, T y, Xs... xs) { op.template pullback<I>(y, y, xs...); };
template <class Op, class T, class... Xs>
concept HasSlope = requires(const Op& op, T y, Xs... xs) { op.slope(xs..., y); };

// nvcc only warns of a derivative without SINTER_FN, and the kernel then does nothing.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif

/// The slope of the user's functor along operand I.
template <int I, class Functor, class... Xs>
SINTER_FN auto user_slope(const Functor& functor, Xs... xs) {
  if constexpr (DerivesByNumber<Functor, I, Xs...>) {
    return functor.template derivative<I>(xs...);
  } else if constexpr (DerivesAtOnce<Functor, Xs...>) {
    const auto slopes = functor.derivative(xs...);
    if constexpr (Number<decltype(slopes)>) {
      static_assert(sizeof...(Xs) == 1,
                    "sinter: a functor of several operands has a slope along each; write `template <int I> SINTER_FN "
                    "float derivative(float a, float b) const`");
      return slopes;
    } else if constexpr (IsPair<decltype(slopes)>) {
      return I == 0 ? slopes.first : slopes.second;
    } else {
      return slopes[I];
    }
  } else {
    static_assert(never<Functor>,
                  "sinter: a gradient must pass this functor, but it has no derivative; add `SINTER_FN float "
                  "derivative(float x) const`, with `template <int I>` for several operands, or pass detach(x)");
    return 0;
  }
}

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

/// The gradient of operand I of an operation.
template <int I, class Op, class T, class... Xs>
SINTER_FN T operand_gradient(const Op& op, T gradient, T y, Xs... xs) {
  if constexpr (IsUserFunctor<Op>) {
    return gradient * static_cast<T>(user_slope<I>(op.functor, xs...));
  } else if constexpr (HasPullback<Op, I, T, Xs...>) {
    return op.template pullback<I>(gradient, y, xs...);
  } else {
    static_assert(
        HasSlope<Op, T, Xs...>,
        "sinter: a gradient must pass this operation, but it has none; give it `slope` or `pullback`, or pass "
        "detach(x)");
    return gradient * op.slope(xs..., y);
  }
}

template <int First, class Values, class T, class Gradients>
SINTER_FN void backward_pass(const RunOperand<true>& /*operand*/, const Values& /*values*/, T gradient,
                             Gradients& gradients) {
  at<First>(gradients) = static_cast<TypeAt<First, Gradients>>(gradient);
}

template <int First, class T, class Op, class... Parts, class Values, class G, class Gradients>
SINTER_FN void backward_pass(const RunOperation<T, Op, Parts...>& operation, const Values& values, G gradient,
                             Gradients& gradients);

template <int First, int Part, class L, class Values, class T, class Gradients, int... I>
SINTER_FN void backward_part(const L& operation, [[maybe_unused]] const Values& values, [[maybe_unused]] T gradient,
                             Gradients& gradients, Ints<I...> /*parts*/) {
  if constexpr (TypeAt<Part, decltype(L::parts)>::gradients > 0) {
    backward_pass<First + L::template gradients_before<Part>>(
        at<Part>(operation.parts), at<Part>(values.parts),
        operand_gradient<Part>(operation.op, gradient, values.value, at<I>(values.parts).value...), gradients);
  }
}

template <int First, class L, class Values, class T, class Gradients, int... I>
SINTER_FN void backward_parts(const L& operation, const Values& values, T gradient, Gradients& gradients,
                              Ints<I...> parts) {
  (backward_part<First, I>(operation, values, gradient, gradients, parts), ...);
}

template <int First, class T, class Op, class... Parts, class Values, class G, class Gradients>
SINTER_FN void backward_pass(const RunOperation<T, Op, Parts...>& operation, const Values& values, G gradient,
                             Gradients& gradients) {
  backward_parts<First>(operation, values, static_cast<T>(gradient), gradients, CountTo<sizeof...(Parts)>{});
}

/// Operands that are one Variable have their gradients added in the kernel, in a run with at most this many.
inline constexpr int most_merged = 12;

/// What one result of a Pullback is: the previous gradient, and the sum of those whose bits are set.
template <class T>
struct PullbackOutput {
  Weighted<T> previous;
  math::Bits<T> merged;
};

template <class T, int>
using RepeatFor = T;

/// Takes the gradient, the run's result, its operands, and the previous gradient of each operand that passes one.
template <class T, class Run, bool HasResult, class Positions = CountTo<Run::gradients>>
struct Pullback;
template <class T, class Run, bool HasResult, int... I>
struct Pullback<T, Run, HasResult, Ints<I...>> {
  static constexpr const char* name = "pullback";
  using Gradients = Pack<RepeatFor<T, I>...>;

  template <class G, class... Xs>
  SINTER_FN Gradients operator()(G gradient, [[maybe_unused]] G result, Xs... xs) const {
    const auto operands = pack(xs...);
    auto values = forward_pass<0>(run, operands);
    if constexpr (HasResult) values.value = result;
    Gradients gradients{};
    backward_pass<0>(run, values, gradient, gradients);
    return pack((total<I>(gradients) + outputs[I].previous(at<Run::operands + I>(operands)))...);
  }

  template <int Which>
  SINTER_FN T total(const Gradients& gradients) const {
    if constexpr (sizeof...(I) == 1 || sizeof...(I) > most_merged) {
      return at<Which>(gradients);
    } else {
      return (... + math::select((outputs[Which].merged >> I & 1U) != 0, at<I>(gradients), T(0)));
    }
  }

  Run run;
  PullbackOutput<T> outputs[sizeof...(I)];
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
