#pragma once

#include "sinter/lower/reduce_stage.hpp"
#include "sinter/lower/steps.hpp"
#include "sinter/ops/row_program.hpp"

// A row stage: each reduction becomes a fold, each value that several passes use is kept, and what is the same all
// along a row is computed once for it.

namespace sinter::detail {

/// Whether a reduction in the top of Whole reads a value of type Part. A named row operation keeps its own operand.
template <class Whole, class Part>
struct FoldsOver
    : std::bool_constant<Whole::kind == Kind::reduce && !std::same_as<Part, Whole> && occurrences<Part, Whole> != 0> {};

template <class N, class>
struct NeedsAPass : std::bool_constant<N::kind != Kind::leaf && varies_along_row<N>> {};

/// One addition or multiplication over values that are at hand, which costs less than a pass through memory.
template <class N>
inline constexpr bool is_cheap =
    (IsSum<N> || algebra_of<N> == Algebra::product) && over_children<NeedsAPass, void, N> == 0;

/// The largest subtrees that stand more than once are kept: those that stand under more than one type of parent.
template <class N, class Parent, class Root, int Rank>
constexpr bool is_kept() {
  if constexpr (N::rank != Rank || is_pack<ValueOf<N>> || !varies_along_row<N> || !occurs_twice<N, Root>) {
    return false;
  } else {
    constexpr int under_this_parent = over_children<std::is_same, N, Parent> * occurrences<Parent, Root>;
    return !(Abilities<DeviceOf<Root>>::keeps_rows_in_memory && is_cheap<N>) &&
           under_this_parent < occurrences<N, Root> && over_top<FoldsOver, N, Root> != 0;
  }
}

/// How many of an operation's first operands are rows, which any of its passes may read.
template <class Op>
inline constexpr int row_operands_of = 1;
template <class Op>
  requires(Op::row_operands != 1)
inline constexpr int row_operands_of<Op> = Op::row_operands;

template <class Root, int Rank, class Device, class N>
auto bind_in_row(Binder<Device>& binder, const N& node);

/// Binds an operand of Parent within the row, as a step of its own where that saves work.
template <class Root, int Rank, class Parent, class Device, class N>
auto bind_row_operand(Binder<Device>& binder, const N& node) {
  constexpr bool is_uniform = N::kind == Kind::map && !varies_along_row<N> && !is_pack<ValueOf<N>>;
  auto tree = bind_in_row<Root, Rank>(binder, node);
  if constexpr (is_kept<N, Parent, Root, Rank>()) {
    set_step(*binder.next++, node.extents.values[Rank - 1]);
    return KeptStep<decltype(tree)>{tree};
  } else if constexpr (is_uniform && (Parent::kind != Kind::map || varies_along_row<Parent>)) {
    set_step(*binder.next++, 1);
    return PerRowStep<decltype(tree)>{tree};
  } else {
    return tree;
  }
}

/// Binds operand I of a named row operation, and the slot that keeps it.
template <class Root, int Rank, int I, class Device, class N>
auto bind_kept_operand(Binder<Device>& binder, const N& node, Index length) {
  const auto tree = bind_row_operand<Root, Rank, N>(binder, at<I>(node.children));
  set_step(*binder.next++, length);
  return tree;
}

/// Binds a node whose formula is `op.over_row`. Its operands R are rows, and the operands after them are parameters.
template <class Root, int Rank, class Op, class Device, class N, int... R, int... P>
auto bind_program(Binder<Device>& binder, const N& node, const Op& op, Ints<R...> rows, Ints<P...> /*parameters*/) {
  constexpr int first_parameter = sizeof...(R);
  const Index length = at<0>(node.children).extents.values[Rank - 1];
  const Pack<decltype(bind_kept_operand<Root, Rank, R>(binder, node, length))...> kept{
      {{bind_kept_operand<Root, Rank, R>(binder, node, length)}...}};

  using Parameters = Pack<row::Value<TreeOf<Device, ChildOf<first_parameter + P, N>>>...>;
  using Parts = decltype(op.over_row(row::Row<R, Computed<ValueOf<ChildOf<R, N>>>>{}...,
                                     std::declval<TypeAt<P, Parameters>>()...));
  constexpr CountTo<Parts::size - 1> steps;
  [&]<int... S>(Ints<S...>) {
    (set_step(*binder.next++, decltype(TypeAt<S, Parts>::step)::role == Role::per_row ? 1 : length), ...);
  }(steps);

  [[maybe_unused]] const Parameters parameters{{{{detail::bind(binder, at<first_parameter + P>(node.children))}}...}};
  return row::assemble<Op>(
      kept, rows, op.over_row(row::Row<R, Computed<ValueOf<ChildOf<R, N>>>>{}..., at<P>(parameters)...), steps);
}

/// Binds a reduction or a named row operation.
template <class Root, int Rank, class Device, class N>
auto bind_row_operation(Binder<Device>& binder, const N& node) {
  using Op = typename N::op_type;
  if constexpr (N::kind == Kind::row) {
    constexpr int rows = row_operands_of<Op>;
    return bind_program<Root, Rank>(binder, node, node.op, CountTo<rows>{}, CountTo<N::arity - rows>{});
  } else if constexpr (requires { &Op::reducer::over_row; }) {
    return bind_program<Root, Rank>(binder, node, typename Op::reducer{}, Ints<0>{}, Ints<>{});
  } else {
    auto tree = bind_row_operand<Root, Rank, N>(binder, at<0>(node.children));
    set_step(*binder.next++, at<0>(node.children).extents.values[Rank - 1]);
    return FoldStep<typename Op::reducer, decltype(tree)>{tree};
  }
}

template <class Root, int Rank, class Device, class N>
auto bind_in_row(Binder<Device>& binder, const N& node) {
  if constexpr (N::kind == Kind::map) {
    return [&]<int... I>(Ints<I...>) {
      return Applied<N, decltype(bind_row_operand<Root, Rank, N>(binder, at<I>(node.children)))...>{
          node.op, {{{bind_row_operand<Root, Rank, N>(binder, at<I>(node.children))}...}}};
    }(CountTo<N::arity>{});
  } else if constexpr (JoinsRow<N, Rank>) {
    return bind_row_operation<Root, Rank>(binder, node);
  } else {
    return detail::bind(binder, node);
  }
}

/// Binds the part of a row stage that has lost the row's axis, giving its operands that axis back with size 1.
template <class Root, class Device, class N>
auto bind_row_end(Binder<Device>& binder, const N& node) {
  if constexpr (N::kind == Kind::map) {
    return [&]<int... I>(Ints<I...>) {
      return Applied<N, decltype(bind_row_end<Root>(binder, at<I>(node.children)))...>{
          node.op, {{{bind_row_end<Root>(binder, at<I>(node.children))}...}}};
    }(CountTo<N::arity>{});
  } else if constexpr (EndsRow<N, Root::rank + 1>) {
    return bind_row_operation<Root, Root::rank + 1>(binder, node);
  } else {
    Operand* first = binder.next;
    const auto tree = detail::bind(binder, node);
    for (Operand& operand : OperandList{first, tree.slots}) insert_axes(operand, 1U << last_axis);
    return tree;
  }
}

template <bool DropsAxis, class Device, class E>
auto bind_row_stage(Binder<Device>& binder, const E& root) {
  if constexpr (DropsAxis) {
    return bind_row_end<E>(binder, root);
  } else {
    return bind_in_row<E, E::rank>(binder, root);
  }
}

/// The kernel tree and the operands of a row stage.
template <class Device, class E, bool DropsAxis = false>
struct BoundRows {
  using Tree = decltype(bind_row_stage<DropsAxis>(std::declval<Binder<Device>&>(), std::declval<const E&>()));
  static constexpr bool ends = DropsAxis || !varies_along_row<E>;

  BoundRows(Evaluation<Device>& evaluation, const E& root)
      : binder{evaluation, operands}, tree(bind_row_stage<DropsAxis>(binder, root)) {
    match_steps(tree, operands, StepSlots<Tree>{});
  }

  Stage<Device> stage(OperandList targets) {
    return {{"row", &Tree::formula},
            &Stages<Device>::template row<Tree, AsPack<ValueOf<E>>, ends>,
            &tree,
            {operands, Tree::slots},
            targets};
  }

  Operand operands[Tree::slots];
  Binder<Device> binder;
  const Tree tree;
};

/// The stages that run first for a node of a row stage over values of this rank.
template <int Rank, bool AtEnd, class N>
constexpr int count_row_cuts() {
  if constexpr (N::kind == Kind::map) {
    return
        []<int... I>(Ints<I...>) { return (count_row_cuts<Rank, AtEnd, ChildOf<I, N>>() + ...); }(CountTo<N::arity>{});
  } else if constexpr (AtEnd ? EndsRow<N, Rank> : JoinsRow<N, Rank>) {
    return []<int... R>(Ints<R...>) {
      return (over_children<CutCount, void, N> + ... +
              (count_row_cuts<Rank, false, ChildOf<R, N>>() - CutCount<ChildOf<R, N>>::value));
    }(CountTo<row_operands_of<typename N::op_type>>{});
  } else {
    return CutCount<N>::value;
  }
}

template <bool DropsAxis>
struct Lowering<AsRows<DropsAxis>> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + count_row_cuts<E::rank + (DropsAxis ? 1 : 0), DropsAxis, E>();
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    BoundRows<Device, E, DropsAxis> bound(evaluation, root);
    Stage<Device> stage = bound.stage(targets);
    run_reducing(evaluation, stage, root.extents.dims(), DropsAxis ? 1U << last_axis : 0, {nullptr, 0});
  }
};

}  // namespace sinter::detail
