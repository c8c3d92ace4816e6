#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/convolution.hpp"

// A convolution is one stage. It reads its two factors from memory, and takes in the map after it.

namespace sinter::detail {

/// A map whose slot `folded[0]` is one part of a convolution. `ConvolutionProblem` defines the sums.
///
/// The lowering promises a back end that:
/// - every operand and target has the problem's four axes as the last of its eight, in 1-d too, and `shape` and the
///   targets are exactly those of the part that is computed, with at least one element;
/// - `operands` are the tree's slots and then the two factors, which are the other parts in the order of
///   ConvolutionPart. The tree reads the sums as a ProductInput, whose slot is a step with no memory;
/// - the factors are in memory and have one element type. Their strides can be anything, 0 and negative too, so sizes
///   are to be taken from the problem;
/// - no target overlaps a factor. One may be in step with an operand of the map, as a gradient is that is added to.
///
/// A factor may be empty, as with a batch of 0 for the weight. Every sum is then 0, and the map must still run.
template <class Device>
struct ConvolutionStage : Stage<Device> {
  static constexpr int first_axis = max_rank - 4;

  const Operand& factor(int i) const { return this->operands[this->operands.count - 2 + i]; }
  /// The stage without its factors, as an ordinary map.
  Stage<Device> map() const {
    Stage<Device> plain = *this;
    plain.operands.count -= 2;
    return plain;
  }

  ConvolutionProblem problem;
  /// For a back end that needs temporaries or further stages.
  Evaluation<Device>& evaluation;
};

/// Each back end specialises it, with one static function:
///
///   launch<ConvolutionPart Result, class T, class Tree, class Outputs>(const Stage<Device>&)
///
/// The stage is a ConvolutionStage. T is the element type of the factors, and the sums are Computed<T>. Outputs is a
/// Pack of the targets' element types. The order of a sum may depend on the problem, but not on the map. As in any
/// launch, `stage.reporting.say(...)` comes before all work.
///
/// A file that cannot compile a back end gets Runtime's error first.
template <class Device>
struct ConvolutionKernels : Runtime<Device> {};

template <class Device>
[[gnu::noinline]] void run_convolution_stage(ConvolutionStage<Device>& stage) {
  const unsigned missing_axes = stage.problem.spatial_axes == 1 ? 1U << row_axis : 0;
  for (Operand& operand : stage.operands) insert_axes(operand, missing_axes);
  for (Operand& target : stage.targets) insert_axes(target, missing_axes);
  stage.shape = stage.targets[0].shape;
  for (int i = 1; i <= 2; ++i) stage.operands[stage.operands.count - i].is_reread = true;
  stage.evaluation.run(stage);
}

template <ConvolutionPart Result>
struct Lowering<Convolution<Result>> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + count_cuts_beside_head<IsStagedHead, E>() + over_children<StoringCount, void, HeadOf<IsStagedHead, E>>;
  }

  template <class Device, class N>
  static ProductInput<Computed<ValueOf<N>>> bind_head(Binder<Device>& binder, const N& /*head*/) {
    binder.head = {binder.next, 1};
    set_step(*binder.next++, 0);
    return {};
  }

  /// A convolution that the map broadcasts, or that stands twice, runs first by itself, so that it is computed once.
  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    const auto& head = head_in<IsStagedHead, E>(root);
    if (targets[0].shape != full_shape(head.extents.dims()) || evaluation.repeats().shared(&head) != nullptr) {
      return Lowering<AsMap>::run(evaluation, targets, root);
    }
    run_as_head(evaluation, targets, root);
  }

  /// For targets that have the shape of the convolution.
  template <class Device, class E>
  static void run_as_head(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Tree = typename BoundAroundHead<Lowering, IsStagedHead, Device, E>::Tree;
    using T = ValueOf<ChildOf<0, HeadOf<IsStagedHead, E>>>;
    const auto& head = head_in<IsStagedHead, E>(root);
    Operand operands[Tree::slots + 2];
    store(evaluation, at<0>(head.children), operands[Tree::slots]);
    store(evaluation, at<1>(head.children), operands[Tree::slots + 1]);
    Binder<Device> binder{evaluation, operands};
    const Tree tree = bind_around_head<Lowering, IsStagedHead, E>(binder, root);
    ConvolutionStage<Device> stage{{{Convolution<Result>::name, &Tree::formula},
                                    &ConvolutionKernels<Device>::template launch<Result, T, Tree, AsPack<ValueOf<E>>>,
                                    &tree,
                                    {operands, Tree::slots + 2},
                                    targets},
                                   head.op.problem,
                                   evaluation};
    stage.folded = binder.head;
    run_convolution_stage(stage);
  }
};

}  // namespace sinter::detail
