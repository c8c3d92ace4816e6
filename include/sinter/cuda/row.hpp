#pragma once

#include "sinter/cuda/map.hpp"
#include "sinter/cuda/row_kernels.hpp"
#include "sinter/lower/loop_plans.hpp"

// Chooses between the two row kernels, and shapes their blocks.

namespace sinter::detail::cuda {

/// Rows that a warp or less works on share a block of this many warps.
inline constexpr int warps_of_short_rows = 4;
/// A row gets so many threads that each makes about this many turns in a pass, which hides the latency of its loads.
inline constexpr Index turns_of_a_pass = 4;
/// Few threads take a transposed row only if it is at most this many times as long as there are rows. Longer ones would
/// leave most of the GPU idle.
inline constexpr Index transposed_row_ratio = 16;

/// What planning needs to know of one row stage's kernels.
struct RowKernels {
  const void* in_registers;
  const void* in_passes;
  int width;
  int chunks;
  bool ends;
  /// For each slot: `merged`, whether it is a fold, and whether the kernel that uses registers reads it as vectors.
  const int* merged;
  const bool* is_fold;
  const bool* is_read_packed;
};

inline bool fits_registers(const Stage<Cuda>& stage, const RowKernels& kernels, const Slot* slots, Index length) {
  bool fits = length >= 2 * warp_size && length <= Index{block_threads} * kernels.chunks * kernels.width &&
              length % kernels.width == 0;
  for (int slot = 0; slot < stage.operands.count; ++slot) {
    const Operand& operand = stage.operands[slot];
    if (kernels.is_read_packed[slot])
      fits = fits && (operand.source == Source::step ? operand.length == length : slots[slot].is_wide);
    if (kernels.merged[slot] != slot) fits = fits && operand.same_as == kernels.merged[slot];
  }
  for (int i = 0; i < stage.targets.count && !kernels.ends; ++i) {
    fits = fits && slots[stage.operands.count + i].is_wide && stage.shape[last_axis] == length;
  }
  return fits;
}

/// Numbers the distinct folds, and returns how many passes a row takes: those, and one for the results.
inline int number_passes(OperandList operands, const RowKernels& kernels, Slot* slots) {
  int folds = 0;
  for (int slot = 0; slot < operands.count; ++slot) {
    if (kernels.is_fold[slot] && operands[slot].same_as < 0) slots[slot].pass = folds++;
  }
  return folds + 1;
}

template <class Device>
[[gnu::noinline]] void launch_rows(const Stage<Device>& stage, const RowKernels& kernels, void* parameters,
                                   Layout& layout, Slot* slots, RowPlan& plan) {
  const RowLoops loops(stage.shape, stage.operands, stage.targets);
  const Index rows = plan.rows = loops.rows.turns();
  const Index length = loops.length;

  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(last_axis, stage.shape[last_axis]);
  table.add_loops(loops.rows, 0);
  const bool is_wide = table.choose_width(kernels.width, stage.operands, stage.targets);
  const bool in_registers = fits_registers(stage, kernels, slots, length);
  const Index vectors = divide_up(length, kernels.width);
  const int passes = number_passes(stage.operands, kernels, slots);
  Index pieces = 1;
  int& shift = plan.shift;
  dim3 block;
  if (in_registers) {
    layout.columns = length;
    shift = log2_up(larger(divide_up(vectors, kernels.chunks), warp_size));
    block = dim3(
        1U << shift,
        shift > warp_bits ? 1 : static_cast<unsigned>(smaller(divide_up(rows, plenty_of_blocks), warps_of_short_rows)));
  } else {
    // Where rows are nearer in memory than columns, few threads share one, so that a warp's rows fill its sectors.
    const bool is_transposed =
        loops.rows_are_nearest(sector_bytes / sizeof(float)) && rows * transposed_row_ratio >= length;
    if (!is_transposed) pieces = pieces_of_row(rows, vectors, passes);
    const bool has_many_blocks = pieces > 1 || rows >= plenty_of_blocks;
    const Index most = is_transposed     ? transposing_columns / kernels.width
                       : has_many_blocks ? block_threads
                                         : most_row_threads;
    shift = log2_up(smaller(vectors <= warp_size ? vectors : larger(vectors / turns_of_a_pass, warp_size), most));
    block = dim3(shift > warp_bits ? 1U << shift : warps_of_short_rows * warp_size);
    table.skew_for(loops.guide, shift);
  }
  plan.column_step = static_cast<int>(pieces * kernels.width) << shift;
  const unsigned blocks =
      checked_blocks(pieces > 1 ? passes * rows * pieces : divide_up(rows, Index{block.x} * block.y >> shift));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say(
          {counted(blocks, "block"), ", ", pieces > 1 ? counted(pieces, "block") : counted(1 << shift, "thread"),
           " a row, ", in_registers ? "held in registers, " : "a pass for each reduction, ", access_name(is_wide)})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  if (pieces > 1) {
    plan.sharing = {Divisor(pieces), Divisor(rows), passes, launch.tickets(),
                    static_cast<char*>(launch.workspace().data)};
  }
  launch_kernel(launch, in_registers ? kernels.in_registers : kernels.in_passes, blocks, block, parameters);
}

/// Marks the slots that are walked along the row: its steps, and the plain inputs under them and in the last map.
template <class Tree>
constexpr void mark_packed(bool* marks, bool along_row) {
  if constexpr (IsStep<Tree>) {
    mark_packed<typename Tree::tree_type>(marks, Tree::role != Role::per_row);
    marks[Tree::slots - 1] = Tree::role != Role::per_row;
  } else if constexpr (IsApply<Tree>) {
    [&]<int... I>(Ints<I...>) {
      (mark_packed<ArgumentOf<I, Tree>>(marks + Tree::template first_slot<I>, along_row), ...);
    }(CountTo<arity_of<Tree>>{});
  } else if constexpr (Tree::slots == 1) {
    marks[0] = along_row && std::same_as<Tree, Input<typename Tree::stored>>;
  }
}

template <class Node>
concept IsFold = IsStep<Node> && Node::role == Role::fold;

template <class Tree, bool Ends, class Slots = CountTo<Tree::slots>>
struct RowFacts;
template <class Tree, bool Ends, int... Slot>
struct RowFacts<Tree, Ends, Ints<Slot...>> {
  constexpr RowFacts() { mark_packed<Tree>(is_read_packed, !Ends); }
  int merged_slots[Tree::slots] = {merged<Slot, Tree>...};
  bool is_fold[Tree::slots] = {IsFold<NodeAt<Slot, Tree>>...};
  bool is_read_packed[Tree::slots] = {};
};

}  // namespace sinter::detail::cuda
