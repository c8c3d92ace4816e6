#pragma once

#include "sinter/lower/map_stage.hpp"

namespace sinter::detail {

/// Runs a stage whose results have shape `result`, once its targets have the axes `dropped` back, with size 1.
/// In a reduce stage so do the operands outside the fold, and `reduced` is the shape of the fold's operand.
template <class Device>
[[gnu::noinline]] void run_reducing(Evaluation<Device>& evaluation, Stage<Device>& stage, Dims result, unsigned dropped,
                                    Dims reduced) {
  // A target that is wider than the result gets a broadcast copy of it afterwards.
  SmallVector<Operand> copies;
  if (const FullShape shape = full_shape(result); stage.targets[0].shape != shape) {
    for (Operand& target : stage.targets) {
      copies.push_back(target);
      copies.push_back(target = evaluation.temporary(shape, target.element_size));
    }
  }
  for (Operand& target : stage.targets) insert_axes(target, dropped);
  for (Operand& operand : stage.operands) {
    if (stage.folded.count > 0 && !stage.folded.holds(operand)) insert_axes(operand, dropped);
  }
  stage.shape = stage.targets[0].shape;
  for (int axis = 0; axis < reduced.rank; ++axis) {
    const int full = max_rank - reduced.rank + axis;
    if ((stage.folded_axes >> full & 1U) != 0) stage.shape[full] = reduced.values[axis];
  }
  evaluation.run(stage);
  for (int i = 0; i < copies.size(); i += 2) evaluation.copy(copies[i], copies[i + 1], "copy, to broadcast the result");
}

template <>
struct Lowering<AsReduction> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + count_cuts_beside_head<IsFoldHead, E>() + over_children<CutCount, void, HeadOf<IsFoldHead, E>>;
  }

  template <class Device, class N>
  static auto bind_head(Binder<Device>& binder, const N& head) {
    return bind_fold<typename N::op_type::reducer>(binder, at<0>(head.children));
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Head = HeadOf<IsFoldHead, E>;
    using Op = typename Head::op_type;
    using Bound = BoundAroundHead<Lowering, IsFoldHead, Device, E>;
    const Head& head = head_in<IsFoldHead, E>(root);
    if constexpr (occurs_twice<Head, E>) {
      // Equal reductions run once, and the rest is then a map.
      if (evaluation.repeats().shared(&head) != nullptr) return Lowering<AsMap>::run(evaluation, targets, root);
    }
    constexpr int operand_rank = ChildOf<0, Head>::rank;
    constexpr bool over_all_axes = Op::axes + 1 == 1U << operand_rank;
    Bound bound(evaluation, root);
    Stage<Device> stage = bound.stage(
        "reduce", &Stages<Device>::template reduce<typename Bound::Tree, typename Bound::Outputs, over_all_axes>,
        targets);
    stage.folded_axes = Op::axes << (max_rank - operand_rank);
    stage.folded = bound.binder.head;
    run_reducing(evaluation, stage, root.extents.dims(), Op::keeps_axes ? 0 : stage.folded_axes,
                 at<0>(head.children).extents.dims());
  }
};

template <class Device>
[[gnu::noinline]] void run_reduction_to_targets(Evaluation<Device>& evaluation, Stage<Device>& stage, Dims reduced) {
  stage.shape = full_shape(reduced);
  for (int axis = 0; axis < max_rank; ++axis) {
    if (stage.shape[axis] != stage.targets[0].shape[axis]) stage.folded_axes |= 1U << axis;
  }
  evaluation.run(stage);
}

/// Reduces a node over the axes where the targets have size 1, which are known only at run time, so that one kernel
/// serves all shapes. It writes `finish(reduced, others...)`: one result, or a Pack with one for each of the Outputs.
template <class Reducer, class... Outputs, class Device, class N, class Finish, class... Others>
void reduce_to(Evaluation<Device>& evaluation, Operand (&&targets)[sizeof...(Outputs)], const N& node, Finish finish,
               const Others&... others) {
  using Result = decltype(finish(typename Reducer::type{}, Computed<ValueOf<Others>>{}...));
  using Tree = Apply<Result, Finish, FoldStep<Reducer, TreeOf<Device, N>>, TreeOf<Device, Others>...>;
  Operand operands[Tree::slots];
  Binder<Device> binder{evaluation, operands};
  const Tree tree{finish, {{{bind_fold<Reducer>(binder, node)}, {detail::bind(binder, others)}...}}};
  Stage<Device> stage({"reduce", &Tree::formula}, &Stages<Device>::template reduce<Tree, Pack<Outputs...>, false>,
                      &tree, {operands, Tree::slots}, {targets, sizeof...(Outputs)});
  stage.folded = binder.head;
  run_reduction_to_targets(evaluation, stage, node.extents.dims());
}

}  // namespace sinter::detail
