#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/pooling.hpp"

// Pooling is one stage, which takes in the map before it and the map after it. Its kernel tree is that of a reduce
// stage. The last two axes of the operands in the fold are those of the input, and of all others those of the result.
// host/pooling.hpp and cuda/pooling.hpp have the kernels.

namespace sinter::detail {

/// The axes that count the planes.
inline constexpr unsigned plane_axes = all_axes >> 2U;

template <class Device>
struct PoolStage : Stage<Device> {
  PoolWindows windows;
};

template <class Device>
[[gnu::noinline]] void run_pool_stage(Evaluation<Device>& evaluation, const Stage<Device>& bound, OperandList folded,
                                      const PoolWindows& windows, int axes, Dims result) {
  PoolStage<Device> stage{bound, windows};
  stage.folded = folded;
  const unsigned added_column = axes == 1 ? 1U << last_axis : 0;
  for (Operand& operand : folded) {
    operand.is_reread = true;
    insert_axes(operand, added_column);
  }
  run_reducing<Device>(evaluation, stage, result, added_column, {nullptr, 0});
}

template <class N, class>
struct HasAxes : std::bool_constant<(N::rank > 0)> {};

template <class Reducer, int Axes>
struct Lowering<Pooling<Reducer, Axes>> {
  /// A map that can join the stage before it does so, since windows that overlap would compute it more than once.
  template <class N>
  static constexpr bool takes_in = CutCount<N>::value < StoringCount<N>::value;

  template <class E>
  static constexpr int stage_count() {
    return 1 + count_cuts_beside_head<IsStagedHead, E>() + over_children<CutCount, void, HeadOf<IsStagedHead, E>>;
  }

  template <class Device, class N>
  static auto bind_head(Binder<Device>& binder, const N& head) {
    using Pooled = ChildOf<0, N>;
    if constexpr (takes_in<Pooled>) {
      return bind_fold<Reducer>(binder, at<0>(head.children));
    } else {
      Operand stored;
      store(binder.evaluation, at<0>(head.children), stored);
      return bind_fold<Reducer>(binder, binder.evaluation.template wide<ValueOf<Pooled>>(stored));
    }
  }

  /// Binds the stage, and runs it by `Kernels::launch<Tree, Outputs>`.
  template <class Kernels, class Device, class E>
  static void run_with(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    const auto& head = head_in<IsStagedHead, E>(root);
    // A result that the map broadcasts, or uses twice, is stored first. Rules, which have all axes, do neither.
    if constexpr (over_top<HasAxes, void, E> != 1 && E::rank < max_rank) {
      if (head.extents != root.extents || evaluation.repeats().shared(&head) != nullptr) {
        return Lowering<AsMap>::run(evaluation, targets, root);
      }
    }
    using Bound = BoundAroundHead<Lowering, IsStagedHead, Device, E>;
    Bound bound(evaluation, root);
    const auto launch = &Kernels::template launch<typename Bound::Tree, typename Bound::Outputs>;
    run_pool_stage(evaluation, bound.stage("pool", launch, targets), bound.binder.head, head.op.windows, Axes,
                   root.extents.dims());
  }
};

}  // namespace sinter::detail
