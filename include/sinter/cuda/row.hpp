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
/// A row of so many vectors gets the widest block, and so a multiprocessor to itself. The rows under way then fit the
/// L2 cache, which serves their later passes, and each thread still makes enough turns to repay the larger merge.
inline constexpr Index vectors_of_lone_row = 8 * most_row_threads;
/// The threads whose vectors fill a sector.
inline constexpr Index threads_of_sector = sector_bytes / vector_bytes;

/// What planning needs to know of one row stage's kernels.
struct RowKernels {
  const void* in_registers;
  const void* in_passes;
  int width;
  int chunks;
  bool ends;

  // Each has an entry for each slot.
  const int* merged;
  /// It is a fold with a pass of its own.
  const bool* has_pass;
  /// The kernel that uses registers reads it as vectors; and it does so for a step.
  const bool* is_read_packed;
  const bool* is_packed_in_step;
};

inline bool fits_registers(const Stage<Cuda>& stage, const RowKernels& kernels, const Slot* slots, Index length) {
  bool fits =
      length > 0 && length <= Index{block_threads} * kernels.chunks * kernels.width && length % kernels.width == 0;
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
    if (kernels.has_pass[slot] && operands[slot].same_as < 0) slots[slot].pass = folds++;
  }
  return folds + 1;
}

/// How many threads, up to a warp, a row gets however few would do. Each spends as long on finding its row and on
/// merging as on several vectors, so short rows share a warp. But a row's loads should fill sectors, and there should
/// be enough threads for the GPU.
inline Index fewest_row_threads(Index rows, Index vectors) {
  const Index to_fill_gpu = divide_up(enough_blocks * block_threads, rows);
  const Index wanted = larger(divide_up(vectors, chunks_of_short_row), larger(threads_of_sector, to_fill_gpu));
  return smaller(wanted, smaller(vectors, warp_size));
}

/// The folds take vectors if every packed operand that they read allows them. The results also need that of the
/// parameters and the targets, which a skew often leaves unaligned.
inline void choose_wide_passes(RowPlan& plan, const Stage<Cuda>& stage, const RowKernels& kernels, const Slot* slots) {
  plan.folds_are_wide = plan.results_are_wide = true;
  for (int slot = 0; slot < stage.operands.count + stage.targets.count; ++slot) {
    const bool is_target = slot >= stage.operands.count;
    if (slots[slot].is_wide || slots[slot].column_stride != 1) continue;
    if (!is_target && !stage.operands[slot].in_memory()) continue;
    plan.results_are_wide = false;
    const bool enters_only_results = is_target || (kernels.is_read_packed[slot] && !kernels.is_packed_in_step[slot]);
    if (!enters_only_results) plan.folds_are_wide = false;
  }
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
  table.choose_width(kernels.width, stage.operands, stage.targets);
  const bool in_registers = fits_registers(stage, kernels, slots, length);
  const Index vectors = divide_up(length, kernels.width);
  const int passes = number_passes(stage.operands, kernels, slots);
  Index pieces = 1;
  int& shift = plan.shift;
  dim3 block;
  if (in_registers) {
    layout.columns = length;
    shift = log2_up(larger(divide_up(vectors, kernels.chunks), fewest_row_threads(rows, vectors)));
    const Index warps = smaller(divide_up(rows << shift, plenty_of_blocks * warp_size), warps_of_short_rows);
    block = dim3(1U << shift, shift > warp_bits ? 1 : static_cast<unsigned>(warps * warp_size >> shift));
    plan.column_step = kernels.width << smaller(shift, warp_bits);
  } else {
    // Where rows are nearer in memory than columns, few threads share one, so that a warp's rows fill its sectors.
    const bool is_transposed =
        loops.rows_are_nearest(sector_bytes / sizeof(float)) && rows * transposed_row_ratio >= length;
    if (!is_transposed) pieces = pieces_of_row(rows, vectors, passes);
    const bool has_many_blocks = pieces > 1 || (rows >= plenty_of_blocks && vectors < vectors_of_lone_row);
    const Index most = is_transposed     ? transposing_columns / kernels.width
                       : has_many_blocks ? block_threads
                                         : most_row_threads;
    shift = log2_up(smaller(larger(vectors / turns_of_a_pass, fewest_row_threads(rows, vectors)), most));
    block = dim3(shift > warp_bits ? 1U << shift : warps_of_short_rows * warp_size);
    plan.column_step = static_cast<int>(pieces * kernels.width) << shift;
    plan.guide = static_cast<int>(&loops.guide - stage.operands.first);
    if (table.skew_for(loops.guide, shift) > 0) table.widen_with(plan.guide, kernels.width);
  }
  choose_wide_passes(plan, stage, kernels, slots);
  const unsigned blocks =
      checked_blocks(pieces > 1 ? passes * rows * pieces : divide_up(rows, Index{block.x} * block.y >> shift));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ",
                           pieces > 1 ? counted(pieces, "block") : counted(1 << shift, "thread"), " a row, ",
                           in_registers ? "held in registers, " : "a pass for each reduction, ",
                           access_name(plan.results_are_wide)})) {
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

template <class Tree, bool Ends, class Slots = CountTo<Tree::slots>>
struct RowFacts;
template <class Tree, bool Ends, int... Slot>
struct RowFacts<Tree, Ends, Ints<Slot...>> {
  constexpr RowFacts() {
    mark_packed<Tree>(is_read_packed, !Ends);
    mark_packed<Tree>(is_packed_in_step, false);
  }
  int merged_slots[Tree::slots] = {merged<Slot, Tree>...};
  bool has_pass[Tree::slots] = {(IsFold<NodeAt<Slot, Tree>> && !FollowsLargest<NodeAt<Slot, Tree>>)...};
  bool is_read_packed[Tree::slots] = {};
  bool is_packed_in_step[Tree::slots] = {};
};

}  // namespace sinter::detail::cuda
