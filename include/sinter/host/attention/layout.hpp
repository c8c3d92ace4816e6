#pragma once

#include "sinter/core/bad_elements.hpp"
#include "sinter/host/attention/matrices.hpp"

// Where the rows of an attention lie, and which keys each sees. The queries of all heads count as the rows of one
// matrix, in which those that share a key head are neighbours.

namespace sinter::detail::host::attending {

/// Neighbouring rows, or keys.
struct Span {
  Index end() const { return first + count; }
  Span part(Index skipped, Index most) const { return {first + skipped, smaller(most, count - skipped)}; }

  Index first;
  Index count;
};

/// Where a query stands, or 0 before the first key, and how many keys that and the key count let it see.
struct Sight {
  Index position;
  Index keys;
};

/// What all threads know of an attention.
class Layout {
 public:
  [[gnu::noinline]] explicit Layout(const Stage<Host>& its_stage)
      : stage(its_stage),
        problem(call_of(stage.tree).problem),
        head_rows(problem.queries() * problem.group()),
        key_heads(problem.all_rows() / head_rows),
        rows_(problem.shape, outer_axes),
        keys_(problem.scores_shape(), ~outer_axes),
        key_heads_(with_key_heads(problem), outer_axes >> 1U) {}

  /// Throws for a key count that is out of range.
  [[gnu::noinline]] void check_key_counts() const {
    for (Index row = 0; has_count() && row < key_heads * head_rows; row += problem.queries()) {
      const Index count = key_count_of(row);
      if (count < 0 || count > problem.keys) fail_on_key_count(count, problem.keys);
    }
  }

  [[gnu::noinline]] void find_sights(Span rows, Sight* sights) const {
    Index keys = problem.keys;
    for (Index row = 0, query = rows.first % problem.queries(); row < rows.count; ++row, ++query) {
      if (query == problem.queries()) query = 0;
      if (has_count() && (row == 0 || query == 0)) keys = key_count_of(rows.first + row);
      const Index position = problem.causality == Causality::from_end ? query + keys - problem.queries() : query;
      sights[row] = {larger(position, 0),
                     problem.causality == Causality::none ? keys : smaller(keys, larger(position + 1, 0))};
    }
  }

  /// Calls `visit(run, skipped)` on each part of some rows that one stride walks.
  template <class Visit>
  void for_each_run(Span rows, const Visit& visit) const {
    const Side all{&rows_, 0, rows.first, rows.count};
    for (Index skipped = 0; skipped < rows.count;) {
      const Side run = all.run(skipped);
      visit(run, skipped);
      skipped += run.count;
    }
  }

  static Grid rows_of(const Operand& operand, const Side& run) {
    return rows_at(operand, run.offset(operand), run.stride(operand));
  }

  /// Of the keys, the values or their gradients. Heads are numbered through the batch.
  Grid keys_of(const Operand& operand, Index key_head, Index first_key) const {
    const Index stride = operand.strides[row_axis];
    return rows_at(operand, key_heads_.offset(operand, key_head) + first_key * stride, stride);
  }

  Tile tile_of(Span rows, Span keys) const {
    return {{&rows_, 0, rows.first, rows.count}, {&keys_, 0, keys.first, keys.count}};
  }

  const Operand& queries() const { return stage.operands[0]; }
  const Operand& keys() const { return stage.operands[problem.keys_slot]; }
  const Operand& values() const { return stage.operands[problem.keys_slot + 1]; }

  const Operand& extra(int which) const { return stage.operands[problem.words_slot + 1 + which]; }

  const Stage<Host>& stage;
  const AttentionProblem& problem;
  /// The rows that share one key head, and the number of those in the whole batch.
  const Index head_rows;
  const Index key_heads;

 private:
  static FullShape with_key_heads(const AttentionProblem& problem) {
    FullShape shape = problem.shape;
    shape[heads_axis] = problem.key_heads;
    return shape;
  }

  bool has_count() const { return problem.count_slot != problem.words_slot; }

  Index key_count_of(Index row) const {
    const Operand& counts = stage.operands[problem.count_slot];
    return index_at(counts, rows_.offset(counts, row));
  }

  Loops rows_;
  Loops keys_;
  Loops key_heads_;
};

inline Index most_keys(const Sight* sights, Index rows) {
  Index most = 0;
  for (Index row = 0; row < rows; ++row) most = larger(most, sights[row].keys);
  return most;
}

}  // namespace sinter::detail::host::attending
