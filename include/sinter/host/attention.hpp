#pragma once

#include "sinter/host/gemm.hpp"
#include "sinter/host/map.hpp"
#include "sinter/stages/attention.hpp"

// A large attention runs its three stages on one block of queries after another, so that their scores never leave the
// cache and take no memory. The blocks follow from the shape alone.

namespace sinter::detail {
namespace host {

/// No operand is empty or overlaps the target, and a GEMM can take each as it lies.
struct AttentionBlocks {
  const Operand& queries;
  /// Transposed.
  const Operand& keys;
  const Operand& values;
  const Operand& target;
  Index width;
  /// The factors of the two products.
  double scale;
  double mix_scale;
  bool is_causal;
  /// It has no memory, and stands for all scores.
  const Operand& scores;
  /// The row stage that turns all scores into weights. Its target has no memory either.
  const Stage<Host>& weights;
};

class BlockedAttention {
 public:
  using Gemm = void (*)(const GemmCall&, BlockHook);

  BlockedAttention(const AttentionBlocks& call, Gemm gemm) : call_(call), gemm_(gemm), block_(single_element) {
    const FullShape& all = call.weights.shape;
    const Index most_queries =
        larger(block_scores / all[last_axis], call.is_causal ? least_causal_queries : least_queries);
    block_[last_axis] = all[last_axis];
    block_[row_axis] =
        smaller(all[row_axis],
                dense::round_up(divide_up(all[row_axis], divide_up(all[row_axis], most_queries)), query_granule));
    const Index room = smaller(block_scores, all.count() / 2);
    for (int axis = row_axis - 1; axis >= 0 && block_[axis + 1] == all[axis + 1]; --axis) {
      block_[axis] = smaller(all[axis], larger(room / block_.count(), 1));
    }
  }

  void run() const {
    Index blocks = 1;
    for (int axis = 0; axis < last_axis; ++axis) blocks *= blocks_along(axis);
    parallel_for(blocks, [this](Index block) { run_block(window_of(block)); });
  }

 private:
  /// The scores of a block fit the second cache beside its keys and values.
  static constexpr Index block_scores = 32768;
  /// Each block packs the keys again, so it takes this many queries even if their scores are then more than is ideal.
  static constexpr Index least_queries = 192;
  /// Shorter causal blocks leave out more of the keys that none of their queries sees.
  static constexpr Index least_causal_queries = 96;
  /// The queries of a block fill whole tiles of the GEMM.
  static constexpr Index query_granule = 8;

  /// A part of the scores.
  struct Window {
    FullShape first;
    FullShape shape;
  };

  Index blocks_along(int axis) const { return divide_up(call_.weights.shape[axis], block_[axis]); }

  Window window_of(Index block) const {
    Window window{{}, block_};
    for (int axis = row_axis; axis >= 0; block /= blocks_along(axis--)) {
      window.first[axis] = block % blocks_along(axis) * block_[axis];
      window.shape[axis] = smaller(block_[axis], call_.weights.shape[axis] - window.first[axis]);
    }
    if (call_.is_causal) {
      window.shape[last_axis] = smaller(block_[last_axis], window.first[row_axis] + window.shape[row_axis]);
    }
    return window;
  }

  /// The part of an operand within a window, along the axes below `end`.
  [[gnu::noinline]] static Operand part_of(Operand operand, const Window& window, int end) {
    for (int axis = 0; axis < end; ++axis) {
      if (operand.shape[axis] > 1) operand = narrowed(operand, axis, window.first[axis], window.shape[axis]);
    }
    return operand;
  }

  void multiply(const Operand& a, const Operand& b, const Operand& product, Index depth, double scale) const {
    GemmCall call = lay_out_gemm(a, b, product, product, depth);
    call.alpha = scale;
    gemm_(call, {});
  }

  void run_block(const Window& window) const {
    const Operand& all_weights = call_.weights.targets[0];
    const Index count = window.shape.count();
    const Index weights_at = all_weights.storage == call_.scores.storage ? 0 : count * call_.scores.element_size;
    const Scratch memory(static_cast<std::size_t>(weights_at + count * all_weights.element_size));
    char* const first = static_cast<char*>(memory.data());
    const Operand scores = dense_operand(call_.scores.storage, first, window.shape, call_.scores.element_size);
    Operand weights = dense_operand(all_weights.storage, first + weights_at, window.shape, all_weights.element_size);
    multiply(part_of(call_.queries, window, last_axis), part_of(call_.keys, window, row_axis), scores, call_.width,
             call_.scale);
    weigh(scores, weights, window);
    multiply(weights, part_of(call_.values, window, row_axis), part_of(call_.target, window, last_axis),
             window.shape[last_axis], call_.mix_scale);
  }

  void weigh(const Operand& scores, Operand& weights, const Window& window) const {
    Stage<Host> stage = call_.weights;
    const Scratch table(static_cast<std::size_t>(stage.operands.count) * sizeof(Operand));
    stage.operands.first = static_cast<Operand*>(table.data());
    for (int slot = 0; slot < stage.operands.count; ++slot) {
      const Operand& whole = call_.weights.operands[slot];
      Operand& part = stage.operands[slot] =
          whole.storage == scores.storage ? scores : part_of(whole, window, max_rank);
      part.length = smaller(part.length, window.shape[last_axis]);
    }
    stage.targets = {&weights, 1};
    stage.shape = window.shape;
    stage.launch(stage);
  }

  const AttentionBlocks& call_;
  Gemm gemm_;
  FullShape block_;
};

/// Fewer scores than this fit the first cache anyway.
inline constexpr Index least_blocked_scores = 8192;

/// Whether the scores are enough to share out, and the target can be written before all operands are read.
inline bool suits_blocks(const AttentionCall& call, int input_count, const Operand& target) {
  bool suits = call.scores_shape().count() >= least_blocked_scores && target.shape == call.shape &&
               target.shape.count() > 0 && is_gemm_output(target, target.shape[row_axis], target.shape[last_axis]);
  for (int i = 0; suits && i < input_count; ++i)
    suits = call.inputs[i].shape.count() > 0 && !overlap(call.inputs[i], target);
  return suits;
}

template <class Device>
[[gnu::cold, gnu::noinline]] void report_blocks(Evaluation<Device>& evaluation, const AttentionBlocks& call) {
  const std::string note = "on blocks of queries, whose scores stay in cache";
  const auto bytes = [](Operand operand) { return bytes_moved({&operand, 1}); };
  const Stage<Host>& weights = call.weights;
  const FullShape& scores = weights.shape;
  const auto product = [&](Index depth, Index columns) {
    return text({"gemm ", scores.count() / (scores[row_axis] * scores[last_axis]), " times [", scores[row_axis], ", ",
                 depth, "] @ [", depth, ", ", columns, "]"});
  };
  evaluation.report(product(call.width, scores[last_axis]), note, bytes(call.queries) + bytes(call.keys), 0);
  evaluation.report(describe(weights.label, weights.operands), note, bytes_moved(weights.operands) - bytes(call.scores),
                    0);
  evaluation.report(product(scores[last_axis], call.target.shape[last_axis]), note, bytes(call.values),
                    bytes(call.target));
}

inline namespace SINTER_HOST_LOOPS {

template <class T, class Device>
[[gnu::noinline]] void attend(Evaluation<Device>& evaluation, const AttentionCall& call, int input_count,
                              const Operand& target, Weighing<Device> weighing) {
  if (!suits_blocks(call, input_count, target)) return attend_in_stages<T>(evaluation, call, target, weighing);
  // Blocks bring their own memory, so one repeated element stands for the scores.
  Operand scores = evaluation.temporary(single_element, sizeof(Computed<T>));
  Operand weights = Half<T> ? evaluation.temporary(single_element, sizeof(T)) : scores;
  scores.shape = weights.shape = call.scores_shape();
  GemmStage<Device> scoring = call.scoring<T>(evaluation);
  GemmStage<Device> mixing = call.mixing<T>(evaluation, weights);
  scoring.make_inputs_usable();
  mixing.make_right_usable();
  auto run = [&](const Stage<Device>& softmax) {
    const AttentionBlocks blocks{scoring.a,     scoring.b,    mixing.b,       target, call.width,
                                 scoring.alpha, mixing.alpha, call.is_causal, scores, softmax};
    if (evaluation.is_reporting()) report_blocks(evaluation, blocks);
    if (!evaluation.is_dry_run()) BlockedAttention(blocks, &gemm<T>).run();
  };
  const auto use = [](void* context, Stage<Device>& softmax) { (*static_cast<decltype(run)*>(context))(softmax); };
  weighing(evaluation, scores, weights, call.is_causal, &call.mask(), use, &run);
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <bool MayBeCausal>
struct DeviceKernel<Attention<MayBeCausal>, Host> {
  template <class E>
  static void run(Evaluation<Host>& evaluation, OperandList targets, const E& root) {
    using T = ValueOf<ChildOf<0, E>>;
    host::attend<T>(evaluation, AttentionCall(evaluation, root), E::arity, targets[0], weighing_of<T, E>);
  }
};

}  // namespace sinter::detail
