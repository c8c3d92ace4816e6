#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/attention.hpp"

// Attention as three stages: the scores, their softmax in place, and the mix of the values.

namespace sinter::detail {

/// An attention whose operands are in memory.
struct AttentionCall {
  template <class Device, class E>
  AttentionCall(Evaluation<Device>& evaluation, const E& node)
      : shape(full_shape(node.extents.dims())),
        width(at<0>(node.children).shape()[-1]),
        key_count(at<1>(node.children).shape()[-2]),
        is_causal(node.op.causal) {
    [&]<int... I>(Ints<I...>) { (store(evaluation, at<I>(node.children), inputs[I]), ...); }(CountTo<E::arity>{});
  }

  const Operand& mask() const { return inputs[3]; }

  FullShape scores_shape() const {
    FullShape scores = shape;
    scores[last_axis] = key_count;
    return scores;
  }

  /// The product of the queries and the transposed keys.
  template <class T, class Device>
  GemmStage<Device> scoring(Evaluation<Device>& evaluation) const {
    GemmStage<Device> stage = gemm_stage<T>(evaluation, scores_shape().dims(), 0, width);
    stage.alpha = attention_scale(width);
    stage.a = inputs[0];
    stage.b = inputs[1];
    swap_last_axes(stage.b);
    return stage;
  }

  /// The product of the weights and the values.
  template <class T, class Device>
  GemmStage<Device> mixing(Evaluation<Device>& evaluation, const Operand& weights) const {
    GemmStage<Device> stage = gemm_stage<T>(evaluation, shape.dims(), 0, key_count);
    stage.a = weights;
    stage.b = inputs[2];
    return stage;
  }

  /// The queries, the keys, the values and, if there is one, the mask.
  Operand inputs[4];
  FullShape shape;
  Index width;
  Index key_count;
  bool is_causal;
};

/// What is done with the row stage that turns scores into weights, given the caller's context.
template <class Device>
using UseWeighing = void (*)(void* context, Stage<Device>& stage);

/// Binds the row stage that turns the scores into weights in place, and hands it to `use`.
template <class T, bool MayBeCausal, bool HasMask, class Device>
[[gnu::noinline]] void with_weighing(Evaluation<Device>& evaluation, Operand scores, bool is_causal,
                                     [[maybe_unused]] const Operand* mask, UseWeighing<Device> use, void* context) {
  const auto weights = [&] {
    const Attention<MayBeCausal> op{is_causal};
    if constexpr (HasMask) {
      return op.weights(evaluation.template wide<T>(scores), evaluation.template wide<bool>(*mask));
    } else {
      return op.weights(evaluation.template wide<T>(scores));
    }
  }();
  BoundRows<Device, std::remove_const_t<decltype(weights)>> bound(evaluation, weights);
  Stage<Device> stage = bound.stage({&scores, 1});
  use(context, stage);
}

/// One of the functions above. It is all that differs between kinds of attention.
template <class Device>
using Weighing = void (*)(Evaluation<Device>&, Operand, bool, const Operand*, UseWeighing<Device>, void*);

template <class E>
inline constexpr Weighing<DeviceOf<E>> weighing_of =
    &with_weighing<ValueOf<E>, E::op_type::may_be_causal, E::arity == 4, DeviceOf<E>>;

/// Turns scores into weights, in place.
template <class Device>
void weigh_scores(Evaluation<Device>& evaluation, Weighing<Device> weighing, const Operand& scores, bool is_causal,
                  const Operand* mask) {
  const auto run = [](void* context, Stage<Device>& stage) { static_cast<Evaluation<Device>*>(context)->run(stage); };
  weighing(evaluation, scores, is_causal, mask, run, &evaluation);
}

/// The two products are prepared together, which saves a launch where their batches need a table of pointers.
template <class T, class Device>
[[gnu::noinline]] void attend_in_stages(Evaluation<Device>& evaluation, const AttentionCall& call, Operand target,
                                        Weighing<Device> weighing) {
  Operand scores = evaluation.temporary(call.scores_shape(), sizeof(T));
  if (target.shape.count() == 0) return;
  GemmStage<Device> scoring = call.scoring<T>(evaluation);
  GemmStage<Device> mixing = call.mixing<T>(evaluation, scores);
  const bool is_plain = scores.shape.count() > 0 && scoring.a.shape.count() > 0 && mixing.can_hold_product(target);
  if (!is_plain) {
    scoring.run(scores);
    weigh_scores(evaluation, weighing, scores, call.is_causal, &call.mask());
    return mixing.run(target);
  }
  scoring.make_inputs_usable();
  mixing.make_inputs_usable();
  GemmCall gemms[] = {scoring.plain_call(scores, scoring.alpha), mixing.plain_call(target, 1)};
  std::string note;
  evaluation.hold(Stages<Device>::prepare_gemms(evaluation.device(), gemms, 2, sizeof(T), evaluation.reporting(note)));
  constexpr Index pointers_for_each_batch = 6;
  if (!note.empty()) {
    evaluation.report("prepare two GEMMs", note, 0,
                      pointers_for_each_batch * gemms[0].batch_count() * Index{sizeof(void*)});
  }
  scoring.multiply(gemms[0], scores, nullptr);
  weigh_scores(evaluation, weighing, scores, call.is_causal, &call.mask());
  mixing.multiply(gemms[1], target, nullptr);
}

template <bool MayBeCausal>
struct Lowering<Attention<MayBeCausal>> {
  template <class E>
  static constexpr int stage_count() {
    return 3 + over_children<StoringCount, void, E>;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    attend_in_stages<ValueOf<E>>(evaluation, AttentionCall(evaluation, root), targets[0], weighing_of<E>);
  }
};

}  // namespace sinter::detail
