#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/attention.hpp"

// Attention as three stages: the scores, their softmax, and the mix of the values. The softmax works in place, but
// for 16-bit elements: their scores are float, and their weights are rounded as the operand of a product.

namespace sinter::detail {

/// Weights are stored times this, which lifts the small ones of a long row out of float16's subnormal numbers.
template <class T>
inline constexpr float weight_scale = std::same_as<T, float16> ? 0x1p15F : 1;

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
    stage.alpha = 1 / weight_scale<T>;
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

/// Binds the row stage that turns the scores into weights of type T, and hands it to `use`.
template <class T, bool MayBeCausal, bool HasMask, class Device>
[[gnu::noinline]] void with_weighing(Evaluation<Device>& evaluation, const Operand& scores, Operand weights,
                                     bool is_causal, [[maybe_unused]] const Operand* mask, UseWeighing<Device> use,
                                     void* context) {
  const auto softmax = [&](const auto&... keep) {
    const auto shares =
        Attention<MayBeCausal>{is_causal}.weights(evaluation.template wide<Computed<T>>(scores), keep...);
    if constexpr (Half<T>) {
      return retyped<T>(shares * weight_scale<T>);
    } else {
      return shares;
    }
  };
  const auto root = [&] {
    if constexpr (HasMask) {
      return softmax(evaluation.template wide<bool>(*mask));
    } else {
      return softmax();
    }
  }();
  BoundRows<Device, std::remove_const_t<decltype(root)>> bound(evaluation, root);
  Stage<Device> stage = bound.stage({&weights, 1});
  use(context, stage);
}

/// One of the functions above. It is all that differs between kinds of attention.
template <class Device>
using Weighing = void (*)(Evaluation<Device>&, const Operand&, Operand, bool, const Operand*, UseWeighing<Device>,
                          void*);

template <class T, class E>
inline constexpr Weighing<DeviceOf<E>> weighing_of =
    &with_weighing<T, E::op_type::may_be_causal, E::arity == 4, DeviceOf<E>>;

/// Turns scores into weights, which may be the same memory.
template <class Device>
void weigh_scores(Evaluation<Device>& evaluation, Weighing<Device> weighing, const Operand& scores,
                  const Operand& weights, bool is_causal, const Operand* mask) {
  const auto run = [](void* context, Stage<Device>& stage) { static_cast<Evaluation<Device>*>(context)->run(stage); };
  weighing(evaluation, scores, weights, is_causal, mask, run, &evaluation);
}

/// The two products are prepared together, which saves a launch where their batches need a table of pointers.
template <class T, class Device>
[[gnu::noinline]] void attend_in_stages(Evaluation<Device>& evaluation, const AttentionCall& call, Operand target,
                                        Weighing<Device> weighing) {
  Operand scores = evaluation.temporary(call.scores_shape(), sizeof(Computed<T>));
  if (target.shape.count() == 0) return;
  const Operand weights = Half<T> ? evaluation.temporary(scores.shape, sizeof(T)) : scores;
  GemmStage<Device> scoring = call.scoring<T>(evaluation);
  GemmStage<Device> mixing = call.mixing<T>(evaluation, weights);
  const bool is_plain = scores.shape.count() > 0 && scoring.a.shape.count() > 0 && mixing.can_hold_product(target);
  if (!is_plain || (scoring.try_fused(scores, 0, true) && mixing.try_fused(target, 0, true))) {
    scoring.run(scores);
    weigh_scores(evaluation, weighing, scores, weights, call.is_causal, &call.mask());
    return mixing.run(target);
  }
  scoring.make_inputs_usable();
  mixing.make_inputs_usable();
  GemmCall gemms[] = {scoring.plain_call(scores, scoring.alpha), mixing.plain_call(target, mixing.alpha)};
  std::string note;
  evaluation.hold(Stages<Device>::prepare_gemms(evaluation.device(), gemms, 2, sizeof(T), evaluation.reporting(note)));
  constexpr Index pointers_for_each_batch = 6;
  if (!note.empty()) {
    evaluation.report("prepare two GEMMs", note, 0,
                      pointers_for_each_batch * gemms[0].batch_count() * Index{sizeof(void*)});
  }
  scoring.multiply(gemms[0], scores, nullptr);
  weigh_scores(evaluation, weighing, scores, weights, call.is_causal, &call.mask());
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
    using T = ValueOf<ChildOf<0, E>>;
    attend_in_stages<T>(evaluation, AttentionCall(evaluation, root), targets[0], weighing_of<T, E>);
  }
};

}  // namespace sinter::detail
