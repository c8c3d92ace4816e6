#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/scan.hpp"

// A scan is one stage, which takes in the map before it and the map after it. Its kernel tree is that of a reduce
// stage, but the fold gives a result for every element. host/scan.hpp and cuda/scan.hpp have the kernels.

namespace sinter::detail {

/// Has an operand walk an axis of this length from its end.
inline void flip(Operand& operand, int axis, Index length) {
  operand.origin += (length - 1) * operand.strides[axis];
  operand.strides[axis] = -operand.strides[axis];
}

/// Runs a scan along one of the eight axes, where its operand has this length.
template <class Device>
[[gnu::noinline]] void run_scan_stage(Evaluation<Device>& evaluation, Stage<Device>& stage, int axis, Index length,
                                      bool is_reverse) {
  // The map after a scan of one element may broadcast it along that very axis. Every element is then a scan of its own.
  if (length > 1) stage.folded_axes = 1U << axis;
  if (length > 1 && is_reverse) {
    for (Operand& operand : stage.operands) flip(operand, axis, length);
    for (Operand& target : stage.targets) flip(target, axis, length);
  }
  evaluation.run(stage);
}

template <IsScan Op>
struct Lowering<Op> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + count_cuts_beside_head<IsStagedHead, E>() + over_children<CutCount, void, HeadOf<IsStagedHead, E>>;
  }

  template <class Device, class N>
  static auto bind_head(Binder<Device>& binder, const N& head) {
    return bind_fold<typename Op::reducer>(binder, at<0>(head.children));
  }

  /// Binds the stage, and runs it by `Kernels::launch<Tree, Outputs>`.
  template <class Kernels, class Device, class E>
  static void run_with(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Bound = BoundAroundHead<Lowering, IsStagedHead, Device, E>;
    Bound bound(evaluation, root);
    Stage<Device> stage =
        bound.stage("scan", &Kernels::template launch<typename Bound::Tree, typename Bound::Outputs>, targets);
    stage.folded = bound.binder.head;
    run_scan_stage(evaluation, stage, max_rank + Op::axis, head_in<IsStagedHead, E>(root).shape()[Op::axis],
                   Op::is_reverse);
  }
};

}  // namespace sinter::detail
