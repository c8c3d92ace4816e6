#pragma once

#include "sinter/host/attention/scores.hpp"

// The backward pass: five products for each window of scores. A task takes blocks of the queries of one key head, and
// sums the gradients of all that head's keys and values. With few heads, several tasks share one, and their sums are
// added in a fixed order.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::attending {

/// A window's rows are the depth of two of the products, and its keys that of one.
inline constexpr Index backward_window_rows = 96;
inline constexpr Index backward_block_keys = 192;
/// Each block of queries packs all keys again.
inline constexpr Index backward_block_rows = 8 * backward_window_rows;
/// Heads are shared until there are this many tasks. It follows from the shape alone, so results repeat.
inline constexpr Index enough_backward_tasks = 8;

/// The sums for the keys of one head: in each row, the gradient of a key and then that of its value.
template <class R>
struct KeySums {
  explicit KeySums(const AttentionProblem& problem)
      : values_at(dense::pad_to(problem.width, row_lanes)),
        pitch(padded_pitch(values_at + problem.value_width())),
        size(problem.keys * pitch) {}

  std::size_t bytes() const { return static_cast<std::size_t>(size) * sizeof(R); }

  Index values_at, pitch, size;
};

inline namespace SINTER_HOST_LOOPS {

/// Adds the gradients for one block of queries.
template <class T>
class BackwardBlock {
  using R = Computed<T>;
  using Targets = AttentionTargets;

 public:
  BackwardBlock(const Layout& layout, const OwnLoops<R>& loops, Span rows, R* key_sums)
      : layout_(layout),
        problem_(layout.problem),
        rows_(rows),
        window_rows_(smaller(rows.count, backward_window_rows)),
        block_keys_(smaller(problem_.keys, backward_block_keys)),
        query_pitch_(padded_pitch(problem_.width)),
        value_pitch_(padded_pitch(problem_.value_width())),
        key_sums_(key_sums),
        window_(layout, loops, window_rows_, block_keys_),
        memory_(carve(Carver()).bytes()) {
    carve(Carver(memory_.data()));
  }

  void run() {
    layout_.find_sights(rows_, sights_);
    pack_rows<T>(layout_, layout_.queries(), rows_, problem_.width, queries_, query_pitch_);
    prepare_rows();
    std::memset(query_sums_, 0, static_cast<std::size_t>(rows_.count * query_pitch_) * sizeof(R));
    const Span all_keys{0, most_keys(sights_, rows_.count)};
    for (Index key = 0; key < all_keys.count; key += block_keys_) add_keys(all_keys.part(key, block_keys_));
    if (!wants(Targets::of_queries)) return;
    layout_.for_each_run(rows_, [&](const Side& run, Index skipped) {
      matrices_.template write<R>(
          Layout::rows_of(target(Targets::of_queries), run), query_sums_ + skipped * query_pitch_, query_pitch_,
          run.count, problem_.width, static_cast<R>(problem_.scale * problem_.gradient.factor),
          Layout::rows_of(layout_.extra(AttentionExtras::previous), run), problem_.previous[Targets::of_queries]);
    });
  }

 private:
  const Operand& target(int which) const { return layout_.stage.targets[which]; }
  bool wants(int which) const { return target(which).in_memory(); }

  Carver carve(Carver carver) {
    const Index strip = matrices_.strip();
    carver.take(sights_, rows_.count);
    carver.take(statistics_, rows_.count);
    carver.take(queries_, rows_.count * query_pitch_);
    carver.take(query_sums_, rows_.count * larger(query_pitch_, value_pitch_));
    carver.take(gradients_, rows_.count * value_pitch_);
    carver.take(keys_, block_keys_ * dense::pad_to(problem_.width, strip));
    carver.take(transposed_keys_, dense::pad_to(block_keys_, strip) * problem_.width);
    carver.take(transposed_values_, dense::pad_to(block_keys_, strip) * problem_.value_width());
    carver.take(of_scores_, window_rows_ * window_.pitch);
    carver.take(slopes_, window_.has_functor() ? window_rows_ * window_.pitch : 0);
    window_.carve(carver);
    return carver;
  }

  /// Packs the gradient without its factor, which the sums get at the end, and finds the deltas.
  void prepare_rows() const {
    const Index width = problem_.value_width();
    const Rows all{rows_.count, dense::pad_to(width, row_lanes), value_pitch_};
    R* const results = query_sums_;
    pack_rows<R>(layout_, layout_.extra(AttentionExtras::result), rows_, width, results, all.pitch);
    if (!problem_.gradient.is_uniform)
      pack_rows<R>(layout_, layout_.extra(AttentionExtras::gradient), rows_, width, gradients_, all.pitch);
    for (Index first = 0; first < all.count * all.pitch; first += all.pitch) {
      for (Index column = 0; problem_.gradient.is_uniform && column < width; ++column) gradients_[first + column] = 1;
      for (Index column = width; column < all.length; ++column)
        results[first + column] = gradients_[first + column] = 0;
    }
    const auto* saved = reinterpret_cast<const RowStatistics<R>*>(layout_.extra(AttentionExtras::statistics).address());
    std::memcpy(statistics_, saved + rows_.first, static_cast<std::size_t>(rows_.count) * sizeof *saved);
    narrow_clone<FindDeltas<R>, Rows, const R*, const R*, RowStatistics<R>*>()(all, results, gradients_, statistics_);
  }

  struct PackedKeys {
    dense::Panels<R> keys, transposed_keys, transposed_values;
  };

  void add_keys(Span keys) {
    const Index key_head = rows_.first / layout_.head_rows;
    PackedKeys packed{};
    for (Index row = 0; row < rows_.count; row += window_rows_) {
      if (!window_.move_to(rows_.part(row, window_rows_), sights_ + row, keys)) continue;
      if (packed.keys.data == nullptr) {
        const Grid stored = layout_.keys_of(layout_.keys(), key_head, keys.first);
        packed = {matrices_.pack_panels(stored, keys.count, problem_.width, keys_),
                  matrices_.pack_transposed(stored, keys.count, problem_.width, transposed_keys_),
                  matrices_.pack_transposed(layout_.keys_of(layout_.values(), key_head, keys.first), keys.count,
                                            problem_.value_width(), transposed_values_)};
      }
      add_window(row, packed);
    }
  }

  void add_window(Index row, const PackedKeys& packed) const {
    const Index rows = window_.rows.count;
    const Index keys = window_.keys.count;
    const Index pitch = window_.pitch;
    const R* const queries = queries_ + row * query_pitch_;
    const R* const gradients = gradients_ + row * value_pitch_;
    R* const weights = window_.scores;
    R* const slopes = window_.has_functor() ? slopes_ : nullptr;

    matrices_.multiply(weights, pitch, false, static_cast<R>(problem_.scale), {queries, query_pitch_, 1},
                       packed.transposed_keys, rows, problem_.width, keys);
    window_.finish(slopes);
    matrices_.multiply(of_scores_, pitch, false, 1, {gradients, value_pitch_, 1}, packed.transposed_values, rows,
                       problem_.value_width(), keys);
    window_.drop(of_scores_, problem_.kept_scale());
    clones_of<WeighGradients<R>>.best()(window_.padded(), weights, of_scores_, slopes, statistics_ + row);
    window_.drop(weights, problem_.kept_scale());

    const KeySums<R> sums(problem_);
    R* const of_keys = key_sums_ + window_.keys.first * sums.pitch;
    if (wants(Targets::of_values))
      matrices_.multiply(of_keys + sums.values_at, sums.pitch, true, 1, {weights, 1, pitch},
                         matrices_.as_panels(gradients, value_pitch_), keys, rows, problem_.value_width());
    if (wants(Targets::of_keys))
      matrices_.multiply(of_keys, sums.pitch, true, 1, {of_scores_, 1, pitch},
                         matrices_.as_panels(queries, query_pitch_), keys, rows, problem_.width);
    if (wants(Targets::of_queries))
      matrices_.multiply(query_sums_ + row * query_pitch_, query_pitch_, true, 1, {of_scores_, pitch, 1}, packed.keys,
                         rows, keys, problem_.width);
    if (wants(Targets::of_bias)) add_to_bias();
  }

  /// Rows that share their bias add to the same elements, one after another.
  void add_to_bias() const {
    layout_.for_each_run(window_.rows, [&](const Side& run, Index skipped) {
      Grid to = Layout::rows_of(target(Targets::of_bias), run);
      to.data += window_.keys.first * Index{sizeof(R)};
      matrices_.template write<R>(to, of_scores_ + skipped * window_.pitch, window_.pitch, run.count,
                                  window_.keys.count, static_cast<R>(problem_.gradient.factor), to, {});
    });
  }

  const Layout& layout_;
  const AttentionProblem& problem_;
  Matrices<T> matrices_;
  Span rows_;
  Index window_rows_, block_keys_, query_pitch_, value_pitch_;
  R* key_sums_;
  ScoreWindow<R> window_;
  Sight* sights_ = nullptr;
  RowStatistics<R>* statistics_ = nullptr;
  R* queries_ = nullptr;
  R* query_sums_ = nullptr;
  R* gradients_ = nullptr;
  R* keys_ = nullptr;
  R* transposed_keys_ = nullptr;
  R* transposed_values_ = nullptr;
  R* of_scores_ = nullptr;
  R* slopes_ = nullptr;
  Scratch memory_;
};

/// Adds up the sums of the tasks that shared a key head, and writes the gradients of its keys and values.
template <class T>
void write_key_gradients(const Layout& layout, Index key_head, Computed<T>* all_sums, Index parts) {
  using R = Computed<T>;
  const AttentionProblem& problem = layout.problem;
  const KeySums<R> sums(problem);
  const Matrices<T> matrices;
  const Grid first{reinterpret_cast<char*>(all_sums), sums.pitch, 1};
  for (Index part = 1; part < parts; ++part)
    matrices.template write<R>(first, all_sums + part * sums.size, sums.pitch, problem.keys, sums.pitch, 1, first, {});
  for (const int which : {AttentionTargets::of_keys, AttentionTargets::of_values}) {
    const Operand& target = layout.stage.targets[which];
    if (!target.in_memory()) continue;
    const bool is_of_keys = which == AttentionTargets::of_keys;
    matrices.template write<R>(
        layout.keys_of(target, key_head, 0), all_sums + (is_of_keys ? 0 : sums.values_at), sums.pitch, problem.keys,
        target.shape[last_axis], static_cast<R>(problem.gradient.factor * (is_of_keys ? problem.scale : 1)),
        layout.keys_of(layout.extra(AttentionExtras::previous + which), key_head, 0), problem.previous[which]);
  }
}

template <class T>
[[gnu::noinline]] void run_backward(const Stage<Host>& stage, const OwnLoops<Computed<T>>& loops) {
  using R = Computed<T>;
  const Layout layout(stage);
  const FlushToZero flushing;
  const Operand& of_bias = stage.targets[AttentionTargets::of_bias];
  if (of_bias.in_memory())
    std::memset(of_bias.address(), 0, static_cast<std::size_t>(of_bias.shape.count()) * sizeof(R));

  const bool shares_bias = of_bias.in_memory() && of_bias.shape[row_axis] < layout.problem.queries();
  const Index windows = divide_up(layout.head_rows, backward_window_rows);
  const Index parts = shares_bias ? 1 : smaller(divide_up(enough_backward_tasks, layout.key_heads), windows);
  const Index blocks = smaller(dense::round_up(divide_up(layout.head_rows, backward_block_rows), parts), windows);
  const KeySums<R> sums(layout.problem);
  const auto run_part = [&](Index key_head, Index part, R* own_sums) {
    std::memset(own_sums, 0, sums.bytes());
    const Span head{key_head * layout.head_rows, layout.head_rows};
    for (Index block = part; block < blocks; block += parts) {
      const Index first = windows * block / blocks * backward_window_rows;
      const Index end = windows * (block + 1) / blocks * backward_window_rows;
      BackwardBlock<T>(layout, loops, head.part(first, end - first), own_sums).run();
    }
  };
  if (parts == 1) {
    return run_attention_tasks(layout, layout.key_heads, [&](Index key_head) {
      const Scratch memory(sums.bytes());
      run_part(key_head, 0, static_cast<R*>(memory.data()));
      write_key_gradients<T>(layout, key_head, static_cast<R*>(memory.data()), 1);
    });
  }
  const Scratch memory(static_cast<std::size_t>(layout.key_heads * parts) * sums.bytes());
  R* const all_sums = static_cast<R*>(memory.data());
  run_attention_tasks(layout, layout.key_heads * parts,
                      [&](Index task) { run_part(task / parts, task % parts, all_sums + task * sums.size); });
  run_attention_tasks(layout, layout.key_heads, [&](Index key_head) {
    write_key_gradients<T>(layout, key_head, all_sums + key_head * parts * sums.size, parts);
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::attending
SINTER_STRICT_FLOAT_END
