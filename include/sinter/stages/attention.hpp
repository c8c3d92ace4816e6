#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/attention.hpp"
#include "sinter/ops/selection.hpp"

// Attention is one stage forward and one backward, and neither stores the scores. This file binds their operands;
// host/attention/ and cuda/attention/ have the kernels.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

inline constexpr int heads_axis = row_axis - 1;

/// A back end's kernels. Each specialises it, with:
///
///   bool computes_queries                      elementwise work on the queries costs it less inside the kernel
///   forward<T, Tree>(const Stage&)             T is the element type of q, k and v
///   backward<T, Tree, Slope>(const Stage&)     Slope::of(functor, score, query, key) is the functor's derivative
template <class Device>
struct AttentionKernels : Runtime<Device> {};

/// What the backward pass knows of a query's row of scores. Its first two members are the log-sum-exp, kept apart so
/// that a large score does not swallow the sum.
template <class T>
struct alignas(16) RowStatistics {
  T largest;
  T inverse_total;
  /// The dot product of the row's result and its gradient.
  T delta;
};

/// A kernel may read and ignore this many RowStatistics past the last.
inline constexpr Index spare_statistics = 64;

/// How a tensor's elements become those of a gradient: times the factor, or else all equal to it.
struct GradientScale {
  double factor = 1;
  bool is_uniform = false;
};

/// The places of a stage's targets. Those that nobody wants are not in memory.
struct AttentionTargets {
  static constexpr int result = 0, statistics = 1, forward_count = 2;
  /// The gradients have all batch axes of the result, and those of the keys and values one head for each group.
  static constexpr int of_queries = 0, of_keys = 1, of_values = 2, of_bias = 3, backward_count = 4;
};

/// The places of the operands that a backward stage has after those of its tree.
struct AttentionExtras {
  /// `previous` is the first of three gradients so far, to which the kernel adds.
  static constexpr int result = 0, gradient = 1, statistics = 2, previous = 3, count = 6;
};

/// All that a back end plans from, beside the operands.
struct AttentionProblem : AttentionSettings {
  /// The heads of the queries that share one of the keys and values.
  Index group() const { return shape[heads_axis] / key_heads; }
  Index queries() const { return shape[row_axis]; }
  Index value_width() const { return shape[last_axis]; }
  Index all_rows() const { return element_count({shape.values, last_axis}); }
  double kept_scale() const { return dropout < 1 ? 1 / (1 - dropout) : 0; }

  FullShape scores_shape() const {
    FullShape scores = shape;
    scores[last_axis] = keys;
    return scores;
  }

  /// Of the result.
  FullShape shape;
  Index key_heads;
  Index keys;
  Index width;

  /// The first slot of each part of the tree. The values follow the keys.
  int keys_slot, offsets_slot, count_slot, words_slot;

  // Of a backward stage.
  GradientScale gradient;
  GradientScale previous[3];
};

/// The kernel tree of a part that an attention does not have.
struct NoTree {
  static constexpr int slots = 0;
  static constexpr Formula formula{"none"};
};

template <class Tree>
concept Present = !std::same_as<Tree, NoTree>;

/// Whether dropout keeps the weight that drew a word.
struct KeptByDropout {
  static KeptByDropout with_dropout(double p) { return {static_cast<std::uint32_t>(p * 0x1p31)}; }
  SINTER_FN bool operator()(std::uint32_t word) const { return word >> 1U >= threshold; }
  std::uint32_t threshold;
};

/// What differs between kinds of attention. Offsets gives the bias, or minus infinity where the mask hides a key.
template <class T, class Functor, class Queries = Input<T>, class Offsets = NoTree, class Count = NoTree>
struct AttentionTree {
  static constexpr bool has_functor = !std::same_as<Functor, NoFunctor>;
  static constexpr bool has_offsets = Present<Offsets>;
  static constexpr bool has_count = Present<Count>;
  static constexpr int keys_slot = Queries::slots;
  static constexpr int offsets_slot = keys_slot + 2;
  static constexpr int count_slot = offsets_slot + Offsets::slots;
  static constexpr int words_slot = count_slot + Count::slots;
  static constexpr int slots = words_slot + 1;

  static constexpr const Formula* arguments[] = {&Queries::formula, &Input<T>::formula, &Input<T>::formula,
                                                 has_offsets ? &Offsets::formula : &Count::formula, &Count::formula};
  static constexpr Formula formula{"attention", arguments, 3 + int{has_offsets} + int{has_count}, slots};

  Functor functor;
  Queries queries;
  Offsets offsets;
  Count count;
};

/// What `Stage::tree` points to.
struct AttentionCall {
  AttentionProblem problem;
  const void* tree;
};

inline const AttentionCall& call_of(const void* stage_tree) { return *static_cast<const AttentionCall*>(stage_tree); }

/// Fills the place of an operand or a target that a stage does not have.
inline Operand no_operand() {
  Operand operand;
  set_step(operand, 0);
  return operand;
}

/// Binds a node as the kernel computes it, or else stores it.
template <bool IsComputed, class Device, class N>
auto bind_or_store([[maybe_unused]] Binder<Device>& binder, [[maybe_unused]] const N& node) {
  if constexpr (!IsGiven<N>) {
    return NoTree{};
  } else if constexpr (IsComputed && CutCount<N>::value < StoringCount<N>::value) {
    return detail::bind(binder, node);
  } else {
    store(binder.evaluation, node, *binder.next++);
    return Input<ValueOf<N>>{};
  }
}

template <class C, class Device, class Mask, class Bias>
auto bind_offsets(Binder<Device>& binder, [[maybe_unused]] const Mask& mask, [[maybe_unused]] const Bias& bias) {
  if constexpr (!IsGiven<Mask>) {
    return bind_or_store<true>(binder, bias);
  } else {
    const auto keeps = bind_or_store<true>(binder, mask);
    const Literal<C> hidden{math::lowest<C>()};
    if constexpr (IsGiven<Bias>) {
      return applied<C>(Where{}, keeps, bind_or_store<true>(binder, bias), hidden);
    } else {
      return applied<C>(Where{}, keeps, Literal<C>{0}, hidden);
    }
  }
}

template <class Device, class N>
auto bind_attention(Binder<Device>& binder, const N& node) {
  using Op = typename N::op_type;
  using T = ValueOf<ChildOf<Op::keys, N>>;
  constexpr bool computes = AttentionKernels<Device>::computes_queries;
  // Queries of the keys' type may well be the keys, which are stored anyway.
  constexpr bool computes_queries = computes && !std::same_as<ChildOf<Op::queries, N>, ChildOf<Op::keys, N>>;
  auto queries = bind_or_store<computes_queries>(binder, at<Op::queries>(node.children));
  store(binder.evaluation, at<Op::keys>(node.children), *binder.next++);
  store(binder.evaluation, at<Op::values>(node.children), *binder.next++);
  auto offsets = bind_offsets<Computed<T>>(binder, at<Op::mask>(node.children), at<Op::bias>(node.children));
  auto count = bind_or_store<computes>(binder, at<Op::key_count>(node.children));
  detail::bind(binder, at<Op::random_words>(node.children));
  return AttentionTree<T, decltype(Op::functor), decltype(queries), decltype(offsets), decltype(count)>{
      node.op.functor, queries, offsets, count};
}

/// Completes a problem from its operands, and brings those into the axes of the scores.
[[gnu::noinline]] inline void align_attention(AttentionProblem& problem, Operand* operands, Dims keys, Dims values) {
  problem.key_heads = larger(larger(heads_of(keys), heads_of(values)), 1);
  problem.keys = keys.values[keys.rank - 2];
  problem.width = keys.values[keys.rank - 1];
  for (int slot = 0; slot < problem.words_slot; ++slot) operands[slot].is_reread = true;
  for (int slot = problem.count_slot; slot < problem.words_slot; ++slot)
    insert_axes(operands[slot], 1U << row_axis | 1U << last_axis);
  operands[problem.words_slot].shape[last_axis] = problem.keys;
}

/// The tree and the operands of an attention, with room for some more operands.
template <class Device, class N, int Extras = 0>
struct BoundAttention {
  using Op = typename N::op_type;
  using T = ValueOf<ChildOf<Op::keys, N>>;
  using Tree = decltype(bind_attention(std::declval<Binder<Device>&>(), std::declval<const N&>()));

  BoundAttention(Evaluation<Device>& evaluation, const N& node)
      : binder{evaluation, operands},
        tree(bind_attention(binder, node)),
        call{{node.op.settings,
              full_shape(node.extents.dims()),
              0,
              0,
              0,
              Tree::keys_slot,
              Tree::offsets_slot,
              Tree::count_slot,
              Tree::words_slot,
              {},
              {}},
             &tree} {
    align_attention(call.problem, operands, at<Op::keys>(node.children).extents.dims(),
                    at<Op::values>(node.children).extents.dims());
  }

  Stage<Device> stage(const char* kind, typename Stage<Device>::Launch launch, OperandList targets) {
    return {{kind, &Tree::formula}, launch, &call, {operands, Tree::slots + Extras}, targets};
  }

  Operand operands[Tree::slots + Extras];
  Binder<Device> binder;
  const Tree tree;
  AttentionCall call;
};

/// Runs a forward stage into a target that its result broadcasts to.
template <class Device>
[[gnu::noinline]] void run_attention_stage(Evaluation<Device>& evaluation, Stage<Device>& stage) {
  const FullShape& shape = call_of(stage.tree).problem.shape;
  Operand& result = stage.targets[AttentionTargets::result];
  if (result.shape == shape) return evaluation.run(stage);
  const Operand wider = std::exchange(result, evaluation.temporary(shape, result.element_size));
  evaluation.run(stage);
  evaluation.copy(wider, result, "copy, to broadcast the result");
}

template <class Functor>
struct Lowering<Attention<Functor>> {
  template <class N, class>
  struct OperandStages : std::conditional_t<IsGiven<N> && !NodeWith<N, Random>, StoringCount<N>, std::false_type> {};

  /// Programs may rely on the count of the first release, which ran two products and a softmax.
  template <class E>
  static constexpr int stage_count() {
    return 3 + over_children<OperandStages, void, E>;
  }

  /// With `statistics`, it also writes the RowStatistics of all rows there.
  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root,
                  const Operand* statistics = nullptr) {
    using Bound = BoundAttention<Device, E>;
    Bound bound(evaluation, root);
    Operand written[] = {targets[0], statistics != nullptr ? *statistics : no_operand()};
    Stage<Device> stage = bound.stage(
        "fused", &AttentionKernels<Device>::template forward<typename Bound::T, typename Bound::Tree>, {written, 2});
    run_attention_stage(evaluation, stage);
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
