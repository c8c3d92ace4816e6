#pragma once

#include "sinter/lower/stage.hpp"

// The order and the merging of the loops of a reduction and of a row stage, which both back ends then share out in
// their own way.

namespace sinter::detail {

/// The loops of a stage that is built around a fold, in the order in which its largest operand lies in memory.
struct FoldLoops {
  /// The kept axes are merged as far as `walked` and `written` allow: what the back end moves along them.
  template <class Device>
  FoldLoops(const Stage<Device>& stage, OperandList walked, OperandList written)
      : FoldLoops(stage.shape, stage.folded_axes, stage.folded, walked, written) {}

  [[gnu::noinline]] FoldLoops(const FullShape& shape, unsigned folded_axes, OperandList operands, OperandList walked,
                              OperandList written)
      : guide(heaviest(operands)), kept(shape, ~folded_axes), folded(shape, folded_axes) {
    kept.follow(guide);
    kept.merge(walked, written);
    folded.follow(guide);
    folded.merge(operands, {});
  }

  /// Whether the guide's neighbours in memory go into different results.
  bool keeps_nearest_axis() const {
    const Index kept_stride = magnitude(kept.stride(guide, 0));
    return folded.count == 0 || (kept_stride != 0 && kept_stride < magnitude(folded.stride(guide, 0)));
  }

  const Operand& guide;
  Loops kept;
  Loops folded;
};

/// The loops from one row of a row stage to the next, in the order in which its largest operand lies in memory.
struct RowLoops {
  [[gnu::noinline]] RowLoops(const FullShape& shape, OperandList operands, OperandList targets)
      : guide(heaviest(operands)), rows(shape, outer_axes), length(shape[last_axis]) {
    rows.follow(guide);
    rows.merge(operands, targets);
    for (const Operand& operand : operands) {
      if (operand.source == Source::step) length = larger(length, operand.length);
    }
  }

  /// Whether the guide's rows are neighbours in memory, as in a transposed matrix, in runs of at least this many.
  bool rows_are_nearest(Index least_run) const { return rows.stride(guide, 0) == 1 && rows.extent(0) >= least_run; }

  const Operand& guide;
  Loops rows;
  /// Of the longest row that any step runs along.
  Index length;
};

}  // namespace sinter::detail
