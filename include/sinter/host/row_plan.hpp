#pragma once

#include "sinter/host/caches.hpp"
#include "sinter/host/fold_kernel.hpp"
#include "sinter/host/streaming.hpp"
#include "sinter/lower/loop_plans.hpp"

namespace sinter::detail::host {

/// One step of a row stage. The last of a stage is the map that writes the targets.
struct RowStep {
  /// Its result's slot, and the first of its tree.
  int slot;
  int first;
  Role role;
  int result_size;
  /// Its tree is one leaf of the computed type, so its result can be that leaf's stream.
  bool is_copy;
  FoldKernel fold;
  /// Of any other step: for lanes across the rows, and for lanes along a row.
  MapKernel map;
  MapKernel map_along;
  /// The inputs that are taken as scalars along a row.
  Scalars scalars;
  /// Of the last step, if it has one: its loop together with the first fold's.
  Clones<FoldFunction> with_next_fold = {};

  int input_count() const { return role == Role::fold ? fold.input_count : map.input_count; }
  int input_slot(int input) const { return first + (role == Role::fold ? fold.inputs : map.inputs)[input]; }
};

inline constexpr FullShape endless_row{{1, 1, 1, 1, 1, 1, 1, INT64_MAX}};

struct RowPlan : RowLoops {
  [[gnu::noinline]] RowPlan(const Stage<Host>& row_stage, const RowStep* first_step, const RowStep* last_step)
      : RowLoops(row_stage.shape, row_stage.operands, row_stage.targets),
        stage(row_stage),
        first(first_step),
        last(last_step),
        columns(endless_row, all_axes),
        longest(larger(length, 1)) {
    const bool is_transposed = rows_are_nearest(map_lanes) && longest <= longest_row_across;
    across = is_transposed || (longest < fold_lanes && rows.turns() * short_row_ratio >= longest);
    if (across) return;
    kept_in_target = step_for_target();
    is_large = guide.source == Source::memory && guide.strides[last_axis] == 1 &&
               distinct_count(guide) >= large_row_stage_elements;
    streams = kept_in_target == nullptr && guide.strides[last_axis] == 1 &&
              source_to_stream_from(stage.operands, stage.targets) == &guide;
    if (may_pipeline()) pipelined = last->with_next_fold.best();
    if (!is_large || streams || guide.element_size != sizeof(float) || longest > longest_prefetched_row) return;
    for (const RowStep* step = first; step <= last && prefetching == nullptr; ++step) {
      if (step->scalars != 0) prefetching = step;
    }
  }

  Index length_of(const RowStep& step) const {
    return step.role == Role::per_row ? 1 : &step == last ? stage.shape[last_axis] : stage.operands[step.slot].length;
  }

  const Stage<Host>& stage;
  const RowStep* first;
  const RowStep* last;
  /// In a large stage, the first step that works on values in cache. It fetches the next rows meanwhile.
  const RowStep* prefetching = nullptr;
  /// A step that keeps its values in the target, so that its arithmetic hides the fetching of those lines.
  const RowStep* kept_in_target = nullptr;
  /// The loop that writes one group and folds the next, where that can run.
  FoldFunction* pipelined = nullptr;
  /// The last axis, however long a step's rows are.
  Loops columns;
  Index longest;
  bool across;
  /// The operands are too large to be in cache already.
  bool is_large = false;
  bool streams = false;

 private:
  bool may_pipeline() const {
    if (rows.count != 1 || length < fold_lanes || length > piece_rows * fold_lanes || length_of(*last) != length)
      return false;
    // From further away, a Zen 5 is slower where reads and writes alternate that quickly.
    const Index bytes = rows.turns() * length * (guide.element_size + stage.targets[0].element_size);
    if (bytes <= caches().first || bytes > caches().second) return false;
    bool is_in_place = false;
    for (const Operand& operand : stage.operands) is_in_place = is_in_place || overlap(operand, stage.targets[0]);
    return !is_in_place || length % fold_lanes == 0;
  }

  const RowStep* step_for_target() const {
    const Operand& target = stage.targets[0];
    if (stage.targets.count > 1 || target.strides[last_axis] != 1 || length_of(*last) < fold_lanes) return nullptr;
    for (const RowStep* step = last; step != first; --step) {
      for (int i = 0; i < step->input_count(); ++i) {
        if (may_read(step->input_slot(i), target)) return nullptr;
      }
      const RowStep& before = step[-1];
      if (before.role == Role::keep && !before.is_copy && stage.operands[before.slot].same_as < 0 &&
          before.result_size == target.element_size && length_of(before) == length_of(*last)) {
        return &before;
      }
    }
    return nullptr;
  }

  /// The result of a step that only copies is that step's input.
  bool may_read(int slot, const Operand& target) const {
    const Operand& operand = stage.operands[slot];
    if (operand.source != Source::step) return overlap(operand, target);
    for (const RowStep* step = first; step != last; ++step) {
      if (step->slot == slot && step->is_copy) return may_read(step->input_slot(0), target);
    }
    return false;
  }
};

}  // namespace sinter::detail::host
