#pragma once

#include "sinter/host/attention/scores.hpp"

// The forward pass. A task takes a block of queries, and packs one block of keys and values after another. A few rows
// at a time then go through both products while their scores are in the first cache.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::attending {

/// The packed keys and values of a block have about this many elements, and so stay in the second cache.
inline constexpr Index forward_block_elements = 65536;
inline constexpr Index fewest_forward_keys = 128;
inline constexpr Index most_forward_keys = 512;
/// Each block of queries packs all keys again, which costs about as much as eight more queries.
inline constexpr Index forward_block_rows = 1152;
/// The scores of a window take half of the first cache.
inline constexpr Index forward_window_scores = 4096;

/// How many keys are packed at once.
inline Index forward_block_keys(const AttentionProblem& problem) {
  const Index fitting = forward_block_elements / (problem.width + problem.value_width()) & -score_lanes;
  return smaller(problem.keys, smaller(larger(fitting, fewest_forward_keys), most_forward_keys));
}

/// In whole tiles of the micro-kernel.
inline Index forward_window_rows(Index block_keys, Index tile_rows) {
  return larger(forward_window_scores / larger(block_keys, fewest_forward_keys) / tile_rows, 1) * tile_rows;
}

inline namespace SINTER_HOST_LOOPS {

template <class T>
class ForwardTask {
  using R = Computed<T>;

 public:
  /// The rows share one key head.
  ForwardTask(const Layout& layout, const OwnLoops<R>& loops, Span rows)
      : layout_(layout),
        problem_(layout.problem),
        rows_(rows),
        block_keys_(forward_block_keys(problem_)),
        window_rows_(smaller(rows.count, forward_window_rows(block_keys_, matrices_.tile_rows()))),
        query_pitch_(padded_pitch(problem_.width)),
        sum_pitch_(padded_pitch(problem_.value_width())),
        window_(layout, loops, window_rows_, block_keys_),
        memory_(carve(Carver()).bytes()) {
    carve(Carver(memory_.data()));
  }

  void run() {
    layout_.find_sights(rows_, sights_);
    pack_rows<T>(layout_, layout_.queries(), rows_, problem_.width, queries_, query_pitch_);
    for (Index row = 0; row < rows_.count; ++row) states_[row] = {math::lowest<R>(), 0};
    std::memset(sums_, 0, static_cast<std::size_t>(rows_.count * sum_pitch_) * sizeof(R));
    const Span all_keys{0, most_keys(sights_, rows_.count)};
    for (Index key = 0; key < all_keys.count; key += block_keys_) add_keys(all_keys.part(key, block_keys_));
    write_results();
  }

 private:
  Carver carve(Carver carver) {
    const Index strip = matrices_.strip();
    carver.take(sights_, rows_.count);
    carver.take(states_, rows_.count);
    carver.take(factors_, rows_.count);
    carver.take(queries_, rows_.count * query_pitch_);
    carver.take(sums_, rows_.count * sum_pitch_);
    carver.take(keys_, dense::pad_to(block_keys_, strip) * problem_.width);
    carver.take(values_, block_keys_ * dense::pad_to(problem_.value_width(), strip));
    window_.carve(carver);
    return carver;
  }

  void add_keys(Span keys) {
    const Index key_head = rows_.first / layout_.head_rows;
    dense::Panels<R> transposed_keys{};
    dense::Panels<R> values{};
    for (Index row = 0; row < rows_.count; row += window_rows_) {
      if (!window_.move_to(rows_.part(row, window_rows_), sights_ + row, keys)) continue;
      if (values.data == nullptr) {
        transposed_keys = matrices_.pack_transposed(layout_.keys_of(layout_.keys(), key_head, keys.first), keys.count,
                                                    problem_.width, keys_);
        values = matrices_.pack_panels(layout_.keys_of(layout_.values(), key_head, keys.first), keys.count,
                                       problem_.value_width(), values_);
      }
      const Index rows = window_.rows.count;
      R* const sums = sums_ + row * sum_pitch_;
      matrices_.multiply(window_.scores, window_.pitch, false, static_cast<R>(problem_.scale),
                         {queries_ + row * query_pitch_, query_pitch_, 1}, transposed_keys, rows, problem_.width,
                         window_.keys.count);
      window_.finish();
      clones_of<WeighScores<R>>.best()(window_.padded(), window_.scores, states_ + row, factors_);
      window_.drop(window_.scores, 1);
      if (keys.first > 0) scale_sums(sums, rows);
      matrices_.multiply(sums, sum_pitch_, keys.first > 0, 1, {window_.scores, window_.pitch, 1}, values, rows,
                         window_.keys.count, problem_.value_width());
    }
  }

  void scale_sums(R* sums, Index rows) const {
    narrow_clone<ScaleRows<R>, Rows, R*, const R*>()(
        {rows, dense::pad_to(problem_.value_width(), row_lanes), sum_pitch_}, sums, factors_);
  }

  void write_results() const {
    auto* statistics = reinterpret_cast<RowStatistics<R>*>(layout_.stage.targets[AttentionTargets::statistics].base);
    for (Index row = 0; row < rows_.count; ++row) {
      const R total = states_[row].total;
      factors_[row] = total == 0 ? 0 : 1 / total;
      if (statistics != nullptr) statistics[rows_.first + row] = {shift_for(states_[row].largest), factors_[row], 0};
    }
    scale_sums(sums_, rows_.count);
    const Operand& result = layout_.stage.targets[AttentionTargets::result];
    layout_.for_each_run(rows_, [&](const Side& run, Index skipped) {
      const Grid to = Layout::rows_of(result, run);
      const R* from = sums_ + skipped * sum_pitch_;
      const auto scale = static_cast<R>(problem_.kept_scale());
      if (result.element_size == sizeof(T))
        return matrices_.template write<T>(to, from, sum_pitch_, run.count, problem_.value_width(), scale);
      matrices_.template write<R>(to, from, sum_pitch_, run.count, problem_.value_width(), scale);
    });
  }

  const Layout& layout_;
  const AttentionProblem& problem_;
  Matrices<T> matrices_;
  Span rows_;
  Index block_keys_, window_rows_, query_pitch_, sum_pitch_;
  ScoreWindow<R> window_;
  Sight* sights_ = nullptr;
  RunningSoftmax<R>* states_ = nullptr;
  R* factors_ = nullptr;
  R* queries_ = nullptr;
  R* sums_ = nullptr;
  R* keys_ = nullptr;
  R* values_ = nullptr;
  Scratch memory_;
};

template <class T>
[[gnu::noinline]] void run_forward(const Stage<Host>& stage, const OwnLoops<Computed<T>>& loops) {
  const Layout layout(stage);
  layout.check_key_counts();
  const FlushToZero flushing;
  // A row's result does not depend on its block, so the blocks may follow the number of threads.
  const Index wanted =
      larger(divide_up(layout.head_rows, forward_block_rows), divide_up(thread_count(), layout.key_heads));
  const Index block_rows = dense::round_up(divide_up(layout.head_rows, wanted), Matrices<T>().tile_rows());
  const Index blocks = divide_up(layout.head_rows, block_rows);
  run_attention_tasks(layout, layout.key_heads * blocks, [&](Index task) {
    const Span head{task / blocks * layout.head_rows, layout.head_rows};
    // Causal blocks grow with their queries, so the last start first.
    ForwardTask<T>(layout, loops, head.part((blocks - 1 - task % blocks) * block_rows, block_rows)).run();
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::attending
SINTER_STRICT_FLOAT_END
