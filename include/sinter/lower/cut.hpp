#pragma once

#include "sinter/lower/repeats.hpp"
#include "sinter/lower/unrounded.hpp"

// Cuts an expression's type into stages. A stage is decided by its "top": the nodes that its root reaches through
// elementwise nodes alone. What a stage cannot take in is cut off, and runs first as a stage of its own.

namespace sinter::detail {

/// The sum of Measure<node, Context>::value over the top of N.
template <template <class, class> class Measure, class Context, class N>
inline constexpr int over_top = Measure<N, Context>::value;
template <template <class, class> class Measure, class Context, class Op, class T, int Rank, class D, class... Children>
  requires(kind_of<Op> == Kind::map)
inline constexpr int over_top<Measure, Context, Node<Op, T, Rank, D, Children...>> =
    (0 + ... + over_top<Measure, Context, Children>);

/// The axes of a reduction's result that it has left with size 1: bit 0 for the last.
template <class N>
constexpr unsigned collapsed_axes() {
  unsigned axes = 0;
  for (int axis = 0; N::op_type::keeps_axes && axis < N::rank; ++axis) {
    if ((N::op_type::axes >> axis & 1U) != 0) axes |= 1U << (N::rank - 1 - axis);
  }
  return axes;
}

/// The axes along which a value can vary: bit 0 for the last.
template <class N>
inline constexpr unsigned varying_axes = (1U << N::rank) - 1;
template <class Op, class T, int Rank, class D, class... Children>
  requires(kind_of<Op> == Kind::map)
inline constexpr unsigned varying_axes<Node<Op, T, Rank, D, Children...>> = (varying_axes<Children> | ...);
template <class Op, class T, int Rank, class D, class Child>
  requires(kind_of<Op> == Kind::reduce)
inline constexpr unsigned varying_axes<Node<Op, T, Rank, D, Child>> =
    ((1U << Rank) - 1) & ~collapsed_axes<Node<Op, T, Rank, D, Child>>();

template <class N>
inline constexpr bool varies_along_row = (varying_axes<N> & 1U) != 0;

// A head is the node that a stage is built around: the rest of E has one element for each of the head's own.

template <class N, class E>
struct IsFoldHead
    : std::bool_constant<N::kind == Kind::reduce && N::rank == E::rank && varying_axes<N> == varying_axes<E>> {};
template <class N, class E>
struct IsProductHead : std::bool_constant<N::kind == Kind::product && N::rank == E::rank> {};
template <class N, class E>
struct IsStagedHead : std::bool_constant<TakesMapAfter<N> && N::rank == E::rank> {};

/// The operand of an elementwise node that leads to the first head.
template <template <class, class> class IsHead, class E, class N>
inline constexpr int way_to_head = []<int... I>(Ints<I...>) {
  int way = -1;
  ((way = way < 0 && over_top<IsHead, E, ChildOf<I, N>> != 0 ? I : way), ...);
  return way;
}(CountTo<N::arity>{});

template <template <class, class> class IsHead, class E, class N>
const auto& head_in(const N& node) {
  if constexpr (N::kind == Kind::map) {
    return head_in<IsHead, E>(at<way_to_head<IsHead, E, N>>(node.children));
  } else {
    return node;
  }
}
template <template <class, class> class IsHead, class E>
using HeadOf = std::remove_cvref_t<decltype(head_in<IsHead, E>(std::declval<const E&>()))>;

template <class N>
concept FoldsRows = (N::kind == Kind::reduce) && N::op_type::along_last_axis;

/// A node that a row stage over values of this rank takes in, broadcasting its result back along the row.
template <class N, int Rank>
concept JoinsRow = (N::kind == Kind::row && N::rank == Rank) ||
                   (FoldsRows<N> && ChildOf<0, N>::rank == Rank && (N::op_type::keeps_axes || Rank == 1));
/// A reduction that ends such a stage, and drops the row's axis.
template <class N, int Rank>
concept EndsRow = FoldsRows<N> && !N::op_type::keeps_axes && ChildOf<0, N>::rank == Rank;

template <class N, class Row>
struct CountJoining : std::bool_constant<JoinsRow<N, Row::rank>> {};

/// 0 for a node that a row stage would not take in, 1 where a reduce stage would do as well, and 2 otherwise.
template <class N, class E, bool TakenIn>
constexpr int row_need() {
  if constexpr (TakenIn) {
    using Row = ChildOf<0, N>;
    return IsFoldHead<N, E>::value && over_top<CountJoining, Row, Row> == 0 ? 1 : 2;
  } else {
    return 0;
  }
}
template <class N, class E>
struct JoiningNeed : std::integral_constant<int, row_need<N, E, JoinsRow<N, E::rank>>()> {};
template <class N, class E>
struct EndingNeed : std::integral_constant<int, row_need<N, E, EndsRow<N, E::rank + 1>>()> {};

template <class N, class = void>
struct IsStage : std::bool_constant<N::kind == Kind::reduce || N::kind == Kind::row || N::kind == Kind::product ||
                                    N::kind == Kind::staged> {};

/// An operand whose elements are not laid out in memory, so that it cannot be copied to make a reshape possible.
template <class N, class>
struct HasComputedLayout : std::bool_constant<N::kind == Kind::gather || N::kind == Kind::generated> {};
template <class Op, class T, int Rank, class D, class Source, class Context>
  requires(kind_of<Op> == Kind::view && !std::same_as<Op, Reshape>)
struct HasComputedLayout<Node<Op, T, Rank, D, Source>, Context>
    : std::bool_constant<over_top<HasComputedLayout, void, Source> != 0> {};
template <class N>
concept OpaqueReshape = NodeWith<N, Reshape> && (over_top<HasComputedLayout, void, ChildOf<0, N>> != 0);

// The stages that lower/ itself has. An operation of Kind::staged names its stage by its own type.

struct AsMap;
struct AsReduction;
template <bool DropsAxis>
struct AsRows;
struct AsGemm;
struct AsGemmThenMap;
/// The stage under a view that only rearranges writes straight into the target, rearranged the other way.
struct IntoView;

template <class E>
constexpr auto choose_stage();

/// The stage that computes the root of E.
template <class E>
using StageOf = typename decltype(choose_stage<E>())::type;

template <class E>
inline constexpr bool runs_as_map = std::same_as<StageOf<E>, AsMap>;

template <class E>
constexpr auto choose_stage() {
  using std::type_identity;
  if constexpr (E::kind == Kind::view) {
    constexpr bool has_own_stage = !runs_as_map<ChildOf<0, E>> || OpaqueReshape<E>;
    return type_identity<std::conditional_t<E::op_type::cover == Cover::all_once && has_own_stage, IntoView, AsMap>>{};
  } else if constexpr (E::kind == Kind::staged) {
    return type_identity<typename E::op_type>{};
  } else if constexpr (over_top<IsStage, void, E> == 0) {
    return type_identity<AsMap>{};
  } else if constexpr (over_top<JoiningNeed, E, E> > 1) {
    return type_identity<AsRows<false>>{};
  } else if constexpr (over_top<EndingNeed, E, E> > 1) {
    return type_identity<AsRows<true>>{};
  } else if constexpr (over_top<IsFoldHead, E, E> != 0) {
    return type_identity<AsReduction>{};
  } else if constexpr (over_top<IsProductHead, E, E> != 0) {
    return type_identity<std::conditional_t<is_gemm_pattern<E>(), AsGemm, AsGemmThenMap>>{};
  } else if constexpr (over_top<IsStagedHead, E, E> != 0) {
    return type_identity<typename HeadOf<IsStagedHead, E>::op_type>{};
  } else {
    return type_identity<AsMap>{};
  }
}

}  // namespace sinter::detail
