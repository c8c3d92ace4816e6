#pragma once

#include "sinter/derivatives/splitting.hpp"
#include "sinter/derivatives/tangents/tangent_functor.hpp"
#include "sinter/ops/functions.hpp"
#include "sinter/ops/random.hpp"

// One rule serves all elementwise operations.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// Whether the operation itself, with the tangent in place of operand I, gives that operand's term. A GEMM and the tape
/// know such operations, where a Tangent would hide them.
template <class N, int I>
inline constexpr bool is_linear_in =
    algebra_of<N> == Algebra::identity || algebra_of<N> == Algebra::negation || algebra_of<N> == Algebra::product ||
    (algebra_of<N> == Algebra::quotient && I == 0) || std::derived_from<typename N::op_type, Cast<ValueOf<N>>> ||
    std::same_as<typename N::op_type, Dropout<Computed<ValueOf<N>>>>;

/// An operation whose slope is the user's, and cannot be evaluated on dual numbers.
template <class Op>
concept HasOnlyFirstDerivative = IsUserFunctor<Op> || Op::has_only_first_derivative;

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_second_derivative(const char* operation) {
  fail<ValueError>({"backward: this loss needs the second derivative of ", operation,
                    ", which has only a first. Write it with Sinter's operations"});
}

/// A history for a value whose own derivative is not known, so that a backward pass cannot take that for 0.
template <class Device>
[[gnu::noinline]] const Component<Device>* without_derivative(ComponentStore<Device>& store, const char* operation,
                                                              const Component<Device>& value) {
  const Ref<History<Device>> entry(new History<Device>(value.elements.shape.dims(), store.device()));
  entry->set_rule([operation](Evaluation<Device>&, const Gradient&) { fail_on_second_derivative(operation); });
  return store.hold({{value.elements, entry.get()}});
}

template <class Op>
struct ElementwiseTangent {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    static_assert(!HasOnlyFirstDerivative<Op> || S::is_first_order,
                  "sinter: a functor has only a first derivative, and a jvp or grad that is nested, or whose x is "
                  "tracked, needs more; write it with Sinter's operations, or pass detach(x)");
    return of(splitter, node, CountTo<N::arity>{});
  }

 private:
  template <class S, class N, int... I>
  static auto of(const S& splitter, const N& node, Ints<I...> all) {
    constexpr unsigned moving = ((S::template moves<ChildOf<I, N>> ? 1U << I : 0U) | ...);
    constexpr unsigned read = ((has_bit<moving, I> ? read_by_slope<Op, I>() : 0U) | ...);
    const auto parts = split_operands(splitter, node, all);
    const Pack<decltype(shared_if<has_bit<read, I>>(splitter, at<I>(parts).value))...> operands{
        {{shared_if<has_bit<read, I>>(splitter, at<I>(parts).value)}...}};
    const auto y = result < (read & the_result) != 0 > (splitter, with_children(node, at<I>(operands)...));
    const auto tangent = tangent_of(splitter, node, parts, y, operands, all, set_bits<moving>(all));
    constexpr bool has_whole_shape =
        (read & the_result) != 0 || ((has_bit < moving | read, I > || ChildOf<I, N>::rank == 0) && ...);
    if constexpr (has_whole_shape) {
      return split_of(y, tangent);
    } else {
      return split_of(y, widened(splitter, tangent, node.extents));
    }
  }

  template <bool IsRead, class S, class N>
  static auto shared_if([[maybe_unused]] const S& splitter, const N& node) {
    if constexpr (IsRead) {
      return splitter.shared(node);
    } else {
      return node;
    }
  }

  template <bool IsRead, class S, class N>
  static auto result(const S& splitter, const N& node) {
    if constexpr (IsRead && S::is_root && !Half<ValueOf<N>>) {
      return splitter.kept(node);
    } else {
      return shared_if<IsRead>(splitter, node);
    }
  }

  /// A number stands for what is not read.
  template <bool IsRead, class N>
  static auto if_read([[maybe_unused]] const N& node) {
    if constexpr (IsRead) {
      return node;
    } else {
      return Constant<ValueOf<N>>{};
    }
  }

  template <bool IsFirst, class A, class B>
  static const auto& either(const A& a, const B& b) {
    if constexpr (IsFirst) {
      return a;
    } else {
      return b;
    }
  }

  template <unsigned Bits, int... Found>
  static auto set_bits(Ints<> /*rest*/) {
    return Ints<Found...>{};
  }
  template <unsigned Bits, int... Found, int First, int... Rest>
  static auto set_bits(Ints<First, Rest...> /*rest*/) {
    if constexpr (has_bit<Bits, First>) {
      return set_bits<Bits, Found..., First>(Ints<Rest...>{});
    } else {
      return set_bits<Bits, Found...>(Ints<Rest...>{});
    }
  }

  /// One Tangent takes all the operands that move, so that each value is in the expression once.
  template <class S, class N, class Parts, class Y, class Values, int... I, int... Moving>
  static auto tangent_of([[maybe_unused]] const S& splitter, const N& node, const Parts& parts,
                         [[maybe_unused]] const Y& y, const Values& operands, [[maybe_unused]] Ints<I...> all,
                         Ints<Moving...> /*moving*/) {
    if constexpr (IsSum<N> || HasOnlyFirstDerivative<Op> || (is_linear_in<N, Moving> && ...)) {
      return sum_of_terms(term<Moving>(splitter, node, at<Moving>(parts).tangent, operands, all)...);
    } else {
      constexpr unsigned read = (read_by_slope<Op, Moving>() | ...);
      return map_nodes<ValueOf<N>>(Tangent<Op, Moving...>(node.op), at<Moving>(parts).tangent...,
                                   if_read < (read & the_result) != 0 > (y),
                                   if_read<has_bit<read, I>>(at<I>(operands))...);
    }
  }

  template <int Which, class S, class N, class Moved, class Values, int... I>
  static auto term([[maybe_unused]] const S& splitter, [[maybe_unused]] const N& node, const Moved& tangent,
                   [[maybe_unused]] const Values& operands, Ints<I...> /*operands*/) {
    using T = ValueOf<N>;
    if constexpr (algebra_of<N> == Algebra::sum || (algebra_of<N> == Algebra::difference && Which == 0)) {
      return tangent;
    } else if constexpr (algebra_of<N> == Algebra::difference) {
      return -tangent;
    } else if constexpr (is_linear_in<N, Which>) {
      return map_nodes<T>(node.op, either < I == Which > (tangent, at<I>(operands))...);
    } else {
      const auto slope = map_nodes<Computed<T>>(Tangent<Op, Which>(node.op), Constant<T>{1}, Constant<T>{},
                                                untracked(at<I>(operands))...);
      const auto* known = without_derivative(splitter.store, name_of<Op>, splitter.store.component(slope));
      return map_nodes<T>(Multiply{}, map_nodes<T>(Cast<Computed<T>>{}, tangent),
                          known->template leaf<Computed<T>, N::rank>(node.place));
    }
  }

  /// A tangent under the shape of a sum whose other terms do not move. As a rule it has that shape already.
  template <class S, class N, int Rank>
  static auto widened([[maybe_unused]] const S& splitter, const N& tangent, const Shape<Rank>& shape) {
    if constexpr (N::rank == Rank && !Half<ValueOf<N>> && (N::kind == Kind::leaf || has_stage<N>)) {
      const auto leaf = splitter.template stored<directions_of<N>>(tangent);
      if (leaf.extents == shape) return leaf;
      return splitter.template stored<directions_of<N>>(sinter::broadcast_to(leaf, shape));
    } else {
      return sinter::broadcast_to(tangent, shape);
    }
  }
};

template <class Op>
  requires(kind_of<Op> == Kind::map)
struct TangentRule<Op> : ElementwiseTangent<Op> {};

/// The slope of a fixed power is a lower power. On dual numbers, each order would multiply the code to compile.
template <>
struct TangentRule<Pow> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    if constexpr (ChildOf<1, N>::kind == Kind::constant) {
      const auto& exponent = at<1>(node.children);
      const ChildOf<1, N> lower{exponent.value == 0 ? 0 : exponent.value - 1};
      const auto parts = splitter.split(at<0>(node.children));
      const auto base = splitter.shared(parts.value);
      return split_of(with_children(node, base, exponent),
                      parts.tangent * exponent.value * with_children(node, base, lower));
    } else {
      return ElementwiseTangent<Pow>::of(splitter, node);
    }
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
