#pragma once

#include "sinter/lower/gemm_pattern.hpp"
#include "sinter/lower/repeats.hpp"

// Cuts an expression's type into stages. A stage is decided by its "top": the nodes that its root reaches through
// elementwise nodes alone. What a stage cannot take in is cut off, and runs first as a stage of its own.

namespace sinter::detail {

template <class N, class Test>
constexpr int total_over_children(Test test) {
  return
      [&]<int... I>(Ints<I...>) { return (0 + ... + test(std::type_identity<ChildOf<I, N>>{})); }(CountTo<N::arity>{});
}

/// The sum of Measure<node, Context>::value over the top of N.
template <template <class, class> class Measure, class Context, class N>
inline constexpr int over_top = Measure<N, Context>::value;
template <template <class, class> class Measure, class Context, class Op, class T, int Rank, class D, class... Children>
  requires(kind_of<Op>() == Kind::map)
inline constexpr int over_top<Measure, Context, Expression<Op, T, Rank, D, Children...>> =
    (0 + ... + over_top<Measure, Context, Children>);

/// The axes along which a value can vary: bit 0 for the last.
template <class N>
constexpr unsigned varying_axes() {
  if constexpr (N::kind == Kind::map) {
    return []<int... I>(Ints<I...>) { return (varying_axes<ChildOf<I, N>>() | ...); }(CountTo<N::arity>{});
  } else {
    unsigned axes = (1U << N::rank) - 1;
    if constexpr (N::kind == Kind::reduce) {
      for (int axis = 0; N::op_type::keeps_axes && axis < N::rank; ++axis) {
        if ((N::op_type::axes >> axis & 1U) != 0) axes &= ~(1U << (N::rank - 1 - axis));
      }
    }
    return axes;
  }
}

/// The node that a reduce or gemm stage is built around: the rest of E has one element for each of its own.
template <class N, class E>
struct IsFoldHead
    : std::bool_constant<N::kind == Kind::reduce && N::rank == E::rank && varying_axes<N>() == varying_axes<E>()> {};
template <class N, class E>
struct IsProductHead : std::bool_constant<N::kind == Kind::matmul && N::rank == E::rank> {};

template <class N>
concept FoldsRows = (N::kind == Kind::reduce) && N::op_type::along_last_axis;

/// A node that a row stage over values of this rank takes in, broadcasting its result back along the row.
template <class N, int Rank>
concept JoinsRow = (N::kind == Kind::row && N::rank == Rank) ||
                   (FoldsRows<N> && ChildOf<0, N>::rank == Rank && (N::op_type::keeps_axes || Rank == 1));
/// A reduction that ends such a stage, and drops the row's axis.
template <class N, int Rank>
concept EndsRow = FoldsRows<N> && !N::op_type::keeps_axes && ChildOf<0, N>::rank == Rank;

template <class N, class Rank>
struct CountJoining : std::bool_constant<JoinsRow<N, Rank::value>> {};

/// 0 for a node that a row stage would not take in, 1 where a reduce stage would do as well, and 2 otherwise.
template <class N, class E, bool TakenIn>
constexpr int row_need() {
  if constexpr (TakenIn) {
    using Row = ChildOf<0, N>;
    return IsFoldHead<N, E>::value && over_top<CountJoining, std::integral_constant<int, Row::rank>, Row> == 0 ? 1 : 2;
  } else {
    return 0;
  }
}
template <class N, class E>
struct JoiningNeed : std::integral_constant<int, row_need<N, E, JoinsRow<N, E::rank>>()> {};
template <class N, class E>
struct EndingNeed : std::integral_constant<int, row_need<N, E, EndsRow<N, E::rank + 1>>()> {};

template <class N, class>
struct IsStage : std::bool_constant<N::kind == Kind::reduce || N::kind == Kind::row || N::kind == Kind::matmul ||
                                    N::kind == Kind::attention || N::kind == Kind::concat> {};

template <class N>
constexpr bool holds_computed_layout();
/// An operand whose elements are not laid out in memory, so that it cannot be copied to make a reshape possible.
template <class N, class>
struct HasComputedLayout : std::bool_constant<holds_computed_layout<N>()> {};
template <class N>
constexpr bool holds_computed_layout() {
  if constexpr (N::kind == Kind::view) {
    return !NodeWith<N, Reshape> && over_top<HasComputedLayout, void, ChildOf<0, N>> > 0;
  } else {
    return N::kind == Kind::gather || N::kind == Kind::generated;
  }
}
template <class N>
concept OpaqueReshape = NodeWith<N, Reshape> && (over_top<HasComputedLayout, void, ChildOf<0, N>> > 0);

enum class StageKind { map, reduce, row, row_end, gemm, gemm_then_map, attention, concat, into_view };

template <class E>
constexpr StageKind choose_stage() {
  if constexpr (E::kind == Kind::view) {
    // The stage under a view that only rearranges can write straight into the target, rearranged the other way.
    const bool has_own_stage = choose_stage<ChildOf<0, E>>() != StageKind::map || OpaqueReshape<E>;
    return E::op_type::cover == Cover::all_once && has_own_stage ? StageKind::into_view : StageKind::map;
  } else if constexpr (E::kind == Kind::attention) {
    return StageKind::attention;
  } else if constexpr (E::kind == Kind::concat) {
    return StageKind::concat;
  } else if constexpr (over_top<IsStage, void, E> == 0) {
    return StageKind::map;
  } else if constexpr (over_top<JoiningNeed, E, E> > 1) {
    return StageKind::row;
  } else if constexpr (over_top<EndingNeed, E, E> > 1) {
    return StageKind::row_end;
  } else if constexpr (over_top<IsFoldHead, E, E> > 0) {
    return StageKind::reduce;
  } else if constexpr (over_top<IsProductHead, E, E> > 0) {
    return is_gemm_pattern<E>() ? StageKind::gemm : StageKind::gemm_then_map;
  } else {
    return StageKind::map;
  }
}
template <class E>
inline constexpr StageKind stage_of = choose_stage<E>();

/// The operand of an elementwise node that leads to the first head.
template <template <class, class> class IsHead, class E, class N>
inline constexpr int way_to_head = []<int... I>(Ints<I...>) {
  int way = -1;
  ((way = way < 0 && over_top<IsHead, E, ChildOf<I, N>> > 0 ? I : way), ...);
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

/// A view that is taken of its stored operand. One that picks from a map runs that map on what it picks instead.
template <class N>
concept ViewOfStored = (N::kind == Kind::view) && (N::op_type::cover != Cover::part || is_stored<N>() ||
                                                   stage_of<ChildOf<0, N>> != StageKind::map);

template <class E>
constexpr int count_stages();
template <class N>
constexpr int count_cuts();

/// The stages that put a value in memory.
template <class N>
constexpr int count_storing() {
  if constexpr (N::kind == Kind::leaf) {
    return 0;
  } else if constexpr (ViewOfStored<N>) {
    return count_storing<ChildOf<0, N>>();
  } else {
    return count_stages<N>();
  }
}

inline constexpr auto cuts_of = []<class N>(std::type_identity<N>) { return count_cuts<N>(); };
inline constexpr auto storing_of = []<class N>(std::type_identity<N>) { return count_storing<N>(); };

/// An elementwise node that takes fewer stages as one row stage than the reductions under it would take one by one.
template <class N>
constexpr bool is_cut_whole() {
  if constexpr (N::kind == Kind::map && !is_pack<ValueOf<N>>) {
    if constexpr (stage_of<N> == StageKind::row || stage_of<N> == StageKind::row_end) {
      return count_stages<N>() < total_over_children<N>(cuts_of);
    }
  }
  return false;
}

/// Whether a node runs first, where it stands in a stage that takes in only elementwise work.
template <class N>
inline constexpr bool is_cut = IsStage<N, void>::value || OpaqueReshape<N> || is_cut_whole<N>();

/// The stages that run first for such a node.
template <class N>
constexpr int count_cuts() {
  if constexpr (is_cut<N>) {
    return count_storing<N>();
  } else if constexpr (N::kind == Kind::gather) {
    return total_over_children<N>(storing_of);
  } else if constexpr (N::kind == Kind::map || N::kind == Kind::view) {
    return total_over_children<N>(cuts_of);
  } else {
    return 0;
  }
}

/// The same within a row stage.
template <int Rank, bool AtEnd, class N>
constexpr int count_row_cuts() {
  if constexpr (N::kind == Kind::map) {
    return total_over_children<N>([]<class C>(std::type_identity<C>) { return count_row_cuts<Rank, AtEnd, C>(); });
  } else if constexpr (AtEnd ? EndsRow<N, Rank> : JoinsRow<N, Rank>) {
    using Row = ChildOf<0, N>;
    return count_row_cuts<Rank, false, Row>() + total_over_children<N>(cuts_of) - count_cuts<Row>();
  } else {
    return count_cuts<N>();
  }
}

/// The same on the way to the head, leaving that out.
template <template <class, class> class IsHead, class E, class N>
constexpr int count_cuts_beside_head() {
  if constexpr (N::kind == Kind::map) {
    using Way = ChildOf<way_to_head<IsHead, E, N>, N>;
    return total_over_children<N>(cuts_of) - count_cuts<Way>() + count_cuts_beside_head<IsHead, E, Way>();
  } else {
    return 0;
  }
}

template <class E>
constexpr int count_stages() {
  constexpr StageKind stage = stage_of<E>;
  if constexpr (stage == StageKind::into_view) {
    return count_stages<ChildOf<0, E>>();
  } else if constexpr (stage == StageKind::concat) {
    return total_over_children<E>([]<class N>(std::type_identity<N>) { return count_stages<N>(); });
  } else if constexpr (stage == StageKind::attention) {
    return 3 + total_over_children<E>(storing_of);
  } else if constexpr (stage == StageKind::row || stage == StageKind::row_end) {
    return 1 + count_row_cuts<E::rank + (stage == StageKind::row_end ? 1 : 0), stage == StageKind::row_end, E>();
  } else if constexpr (stage == StageKind::reduce) {
    return 1 + count_cuts_beside_head<IsFoldHead, E, E>() + total_over_children<HeadOf<IsFoldHead, E>>(cuts_of);
  } else if constexpr (stage == StageKind::gemm || stage == StageKind::gemm_then_map) {
    using Head = HeadOf<IsProductHead, E>;
    const int own = stage == StageKind::gemm || runs_any_epilogue<DeviceOf<E>> ? 1 : 2;
    return own + count_cuts_beside_head<IsProductHead, E, E>() + count_storing<Unscaled<ChildOf<0, Head>>>() +
           count_storing<Unscaled<ChildOf<1, Head>>>();
  } else {
    return 1 + count_cuts<E>();
  }
}

}  // namespace sinter::detail
