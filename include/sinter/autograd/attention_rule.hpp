#pragma once

#include "sinter/autograd/elementwise_rules.hpp"
#include "sinter/stages/attention.hpp"

// The backward pass of attention computes the weights again, from the statistics that the forward pass saved for each
// query. One stage gives all gradients, and adds them to those that are there already.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

// nvcc only warns of a derivative without SINTER_FN, and the kernel then does nothing.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif
/// The slope of the user's functor along the score.
struct ScoreSlope {
  template <class Functor, class T>
  SINTER_FN static T of(const Functor& functor, T score, Index query, Index key) {
    if constexpr (DerivesByNumber<Functor, 0, T, Index, Index>) {
      return static_cast<T>(functor.template derivative<0>(score, query, key));
    } else {
      return static_cast<T>(functor.derivative(score, query, key));
    }
  }
};
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

/// What a backward pass has of an attention, apart from its node.
template <class Device>
struct SavedAttention {
  /// Of the queries, the keys, the values and the bias. Null where one wants no gradient.
  History<Device>* inputs[AttentionTargets::backward_count];
  Operand result;
  Operand statistics;
};

/// Chooses where a backward stage writes. A gradient goes straight to its input unless it must first be summed over
/// broadcast axes, or another goes to the same memory.
template <class T, class Device>
class AttentionGradients {
 public:
  using Targets = AttentionTargets;

  AttentionGradients(Backward<T, Device> pass, const SavedAttention<Device>& saved) : pass_(pass), saved_(saved) {}

  /// Completes a stage whose operands end with room for the AttentionExtras, and runs it.
  [[gnu::noinline]] void run(Stage<Device>& stage, AttentionProblem& problem, const Gradient& gradient);

  Operand targets[Targets::backward_count] = {no_operand(), no_operand(), no_operand(), no_operand()};

 private:
  FullShape shape_of(int which, const AttentionProblem& problem) const {
    FullShape shape = problem.shape;
    if (which == Targets::of_bias) {
      if (saved_.inputs[which]->shape[row_axis] == 1) shape[row_axis] = 1;
      shape[last_axis] = problem.keys;
      return shape;
    }
    if (which != Targets::of_values) shape[last_axis] = problem.width;
    if (which != Targets::of_queries) {
      shape[heads_axis] = problem.key_heads;
      shape[row_axis] = problem.keys;
    }
    return shape;
  }

  Accumulation begin(int which, const FullShape& shape) {
    History<Device>* input = saved_.inputs[which];
    bool is_direct = input != nullptr && input->shape == shape;
    bool shares_memory = false;
    for (int other = 0; is_direct && other < Targets::of_bias; ++other) {
      const History<Device>* rival = saved_.inputs[other];
      is_direct = other >= which || rival != input;
      shares_memory |= rival != nullptr && rival != input && keeper_of(rival) == keeper_of(input);
    }
    if (is_direct) {
      Accumulation sum = pass_.accumulate_in(*input);
      // The next view of this memory takes it to hold a gradient already.
      if (shares_memory) pass_.move_previous_to_target(sum);
      for (int other = 0; shares_memory && other < which; ++other) is_direct &= !overlap(sum.target, targets[other]);
      if (is_direct) return sum;
    }
    is_temporary_[which] = true;
    return pass_.accumulate_in_temporary(shape);
  }

  Backward<T, Device> pass_;
  const SavedAttention<Device>& saved_;
  bool is_temporary_[Targets::backward_count] = {false, false, false, true};
};

template <class T, class Device>
void AttentionGradients<T, Device>::run(Stage<Device>& stage, AttentionProblem& problem, const Gradient& gradient) {
  History<Device>* const* inputs = saved_.inputs;
  if (problem.shape.count() == 0) {
    for (History<Device>* input : saved_.inputs) {
      if (input != nullptr) pass_.give(input, pass_.uniform(0, input->shape));
    }
    return;
  }
  Operand* extras = stage.operands.end() - AttentionExtras::count;
  extras[AttentionExtras::result] = saved_.result;
  extras[AttentionExtras::gradient] = gradient.tensor;
  extras[AttentionExtras::statistics] = saved_.statistics;
  problem.gradient = {gradient.factor, gradient.is_uniform};
  const bool wants_bias = inputs[Targets::of_bias] != nullptr;
  for (int which = 0; which < Targets::of_bias; ++which) {
    Operand& previous = extras[AttentionExtras::previous + which] = no_operand();
    // The gradient of the bias is a by-product of that of the keys.
    if (inputs[which] == nullptr && !(which == Targets::of_keys && wants_bias)) continue;
    const Accumulation sum = begin(which, shape_of(which, problem));
    targets[which] = sum.target;
    if (!sum.previous.is_uniform) previous = sum.previous.tensor;
    problem.previous[which] = {sum.previous.factor, sum.previous.is_uniform};
  }
  if (wants_bias) targets[Targets::of_bias] = pass_.temporary(shape_of(Targets::of_bias, problem));
  pass_.evaluation.launch(stage);
  for (int which = 0; which < Targets::backward_count; ++which) {
    if (is_temporary_[which]) pass_.give(inputs[which], {targets[which]});
  }
}

/// N is the attention's node, with q, k and v in memory.
template <class Device, class N>
struct AttentionRule {
  using Bound = BoundAttention<Device, N, AttentionExtras::count>;

  void operator()(Backward<ValueOf<N>, Device> pass, const Gradient& gradient) const {
    Bound bound(pass.evaluation, node);
    AttentionGradients<ValueOf<N>, Device> gradients(pass, saved);
    Stage<Device> stage =
        bound.stage("gradients of",
                    &AttentionKernels<Device>::template backward<typename Bound::T, typename Bound::Tree, ScoreSlope>,
                    {gradients.targets, AttentionTargets::backward_count});
    gradients.run(stage, bound.call.problem, gradient);
  }

  N node;
  SavedAttention<Device> saved;
};

template <class Functor>
struct Derivative<Attention<Functor>> {
  using Op = Attention<Functor>;
  static constexpr bool chooses_layout = true;

  template <bool IsRowMajor, class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    static_assert(std::same_as<Functor, NoFunctor> || DerivesByNumber<Functor, 0, T, Index, Index> ||
                      DerivesAtOnce<Functor, T, Index, Index>,
                  "sinter: a gradient must pass this functor, but it has no derivative; add `SINTER_FN float "
                  "derivative(float score, Index query, Index key) const`");
    const auto q = recording.store(at<Op::queries>(node.children));
    const auto k = recording.store(at<Op::keys>(node.children));
    const auto v = recording.store(at<Op::values>(node.children));
    const auto bias = recording.record(at<Op::bias>(node.children));
    const auto plain =
        with_children(node, q.value, k.value, v.value, untracked(at<Op::mask>(node.children)), bias.value,
                      untracked(at<Op::key_count>(node.children)), at<Op::random_words>(node.children));

    LeafOf<N> result = recording.template allocate<T>("attention", node.extents);
    if constexpr (!IsRowMajor && N::rank >= 3 && decltype(q.value)::rank >= 3) {
      // Heads that were split off the width are then joined again without a copy.
      if (q.value.strides[-3] < q.value.strides[-2]) {
        result.strides.values[N::rank - 3] = node.extents[-1];
        result.strides.values[N::rank - 2] = node.extents[-1] * node.extents[-3];
      }
    }
    const Index rows = element_count({node.extents.values, N::rank - 1});
    const Shape<2> statistics{{rows + spare_statistics, sizeof(RowStatistics<T>) / sizeof(T)}};
    SavedAttention<Device> saved{{q.history, k.history, v.history, bias.history},
                                 operand_of(result),
                                 operand_of(recording.template allocate<T>("attention", statistics))};
    Evaluation<Device> evaluation(recording.device());
    Lowering<Op>::run(evaluation, {&saved.result, 1}, plain, &saved.statistics);

    History<Device>* entry = recording.new_entry(node.extents.dims(), {q.history, k.history, v.history, bias.history});
    if (entry != nullptr) {
      save_all(*entry, plain, "attention");
      save_all(*entry, result, "attention");
      entry->save(saved.statistics.storage);
      entry->set_rule(AttentionRule<Device, std::remove_const_t<decltype(plain)>>{plain, saved});
    }
    return recorded(result, entry);
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
