#pragma once

#include <type_traits>

#include "sinter/autograd/pullback.hpp"
#include "sinter/core/dual.hpp"

// An elementwise operation multiplies a tangent by the slopes that it multiplies a gradient by. The functor that does
// so is an elementwise operation in turn, whose own slopes come from running it on dual numbers.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// What the slope along operand I reads: a bit for each operand, and the_result.
template <class Op, int I>
constexpr unsigned read_by_slope() {
  if constexpr (requires { Op::reads; }) {
    return Op::reads[I];
  } else {
    return ~the_result;
  }
}

/// Holds an operation, and is empty if that is, so that equal nodes have equal bytes. nvcc lays out
/// [[no_unique_address]] in one way for the host and in another for the GPU.
template <class Op, bool = std::is_empty_v<Op>>
struct HeldOperation {
  explicit HeldOperation(const Op& op) : held(op) {}
  SINTER_FN const Op& operation() const { return held; }
  Op held;
};
template <class Op>
struct HeldOperation<Op, true> {
  HeldOperation() = default;
  explicit HeldOperation(const Op& /*op*/) {}
  SINTER_FN static Op operation() { return {}; }
};

/// What the tangents of some operands add to that of the result. It takes those tangents, the result and all operands.
template <class Op, int... Moving>
struct Tangent : HeldOperation<Op> {
  using HeldOperation<Op>::HeldOperation;
  static constexpr int tangents = sizeof...(Moving);

  struct Reads {
    constexpr unsigned operator[](int operand) const {
      constexpr unsigned by_slope[] = {read_by_slope<Op, Moving>()...};
      const unsigned read = operand < tangents ? by_slope[operand] : (read_by_slope<Op, Moving>() | ...);
      const unsigned values = (read << 1U | ((read & the_result) != 0 ? 1U : 0U)) << tangents & ~the_result;
      return operand < tangents ? values : values | ((1U << tangents) - 1);
    }
  };

  static constexpr const char* name = "tangent";
  static constexpr bool underflows = requires { requires Op::underflows; };
  static constexpr Reads reads{};

  template <class T, class... Xs>
  SINTER_FN T operator()(T first, Xs... rest) const {
    return sum_over(CountTo<tangents>{}, pack(first, rest...));
  }

  template <int J, class T, class... Xs>
  SINTER_FN T pullback(T gradient, T /*result*/, Xs... xs) const {
    if constexpr (J < tangents) {
      return term<J>(gradient, pack(xs...), CountTo<static_cast<int>(sizeof...(Xs)) - tangents>{});
    } else {
      return gradient * slope_along<J, T>(CountTo<sizeof...(Xs)>{}, xs...);
    }
  }

 private:
  template <int J>
  static constexpr int operand_at = [] {
    constexpr int all[] = {Moving...};
    return all[J];
  }();

  template <int... J, class... Xs>
  SINTER_FN auto sum_over(Ints<J...> /*tangents*/, const Pack<Xs...>& all) const {
    return (... + term<J>(at<J>(all), all, CountTo<static_cast<int>(sizeof...(Xs)) - tangents>{}));
  }

  template <int J, class T, class All, int... K>
  SINTER_FN T term(T tangent, const All& all, Ints<K...> /*values*/) const {
    return operand_gradient<operand_at<J>>(this->operation(), tangent, at<tangents + K>(all)...);
  }

  template <int J, class T, int... K, class... Xs>
  SINTER_FN T slope_along(Ints<K...> /*operands*/, Xs... xs) const {
    return (*this)(as_dual<T>(xs, K == J ? 1 : 0)...).tangent;
  }

  template <class T, class X>
  SINTER_FN static auto as_dual(X x, [[maybe_unused]] int speed) {
    if constexpr (std::same_as<X, T>) {
      return math::Dual<T>(x, static_cast<T>(speed));
    } else {
      return x;
    }
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
