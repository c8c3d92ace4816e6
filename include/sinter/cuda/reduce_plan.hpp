#pragma once

#include "sinter/cuda/indexing.hpp"
#include "sinter/lower/loop_plans.hpp"

// Shapes the blocks and the grid of the reduce kernel, and launches it.

namespace sinter::detail::cuda {

/// A thread adds at most about this many vectors one after another, so that float sums stay accurate.
inline constexpr Index longest_sum = 512;
/// A tile of 8 threads along kept columns gives more blocks than one of a warp. It would waste the ends of its rows'
/// sectors where those are not aligned, so only aligned rows take it.
inline constexpr int narrow_tile_bits = 3;
/// Blocks share a result only while each makes this many turns, and reads this many times the bytes of the states that
/// it leaves. Below that, merging would cost more than sharing saves.
inline constexpr Index fewest_shared_turns = 4;
inline constexpr Index read_to_state_ratio = 48;
/// CUDA's limit on the second and third side of a grid.
inline constexpr Index most_grid_side = 65535;

struct ReducePlan {
  /// Whether the columns are kept, so that each lane has a result of its own.
  bool keeps_columns;
  /// The bits of a thread's number that go along the columns, and those that go along them or the reduced loops.
  int column_bits;
  int group_bits;
  /// The kept loops come first in the table.
  int kept_loops;
  Index kept_turns;
  Index reduced_turns;
  /// How many values go into each result.
  Index count;
  Divisor column_tiles;
  /// From one of a thread's vectors to the next in a batch. One of the two is 0; both are where there are no batches.
  Index batch_columns;
  Index batch_turns;
  void* partials;
  unsigned* tickets;
};

/// Shapes the blocks, and returns the grid: tiles of results, by blocks along the columns, by blocks along the rest.
inline dim3 shape_reduction(ReducePlan& plan, const Layout& layout, int width, Index state_bytes) {
  const Index vectors = larger(divide_up(layout.columns, width), 1);
  const int row_bits = log2_up(plan.reduced_turns);
  const auto turns_per_thread = [&] {
    const Index rows = divide_up(plan.reduced_turns, Index{1} << (plan.group_bits - plan.column_bits));
    return plan.keeps_columns ? rows : rows * divide_up(vectors, Index{1} << plan.column_bits);
  };
  if (plan.keeps_columns) {
    const bool takes_warp = !layout.is_wide || vectors * plan.kept_turns >= warp_size * plenty_of_blocks;
    plan.column_bits = static_cast<int>(
        smaller(log2_up(vectors), larger(takes_warp ? warp_bits : narrow_tile_bits, block_bits - row_bits)));
    plan.group_bits = static_cast<int>(smaller(plan.column_bits + row_bits, block_bits));
  } else {
    plan.group_bits = plan.column_bits = log2_up(smaller(vectors, warp_size));
    while (
        plan.group_bits < block_bits && turns_per_thread() > 1 &&
        ((plan.kept_turns << plan.group_bits) < plenty_of_blocks * block_threads || turns_per_thread() > longest_sum)) {
      if (plan.column_bits == plan.group_bits && (Index{1} << plan.column_bits) < vectors) ++plan.column_bits;
      ++plan.group_bits;
    }
  }
  const Index column_tiles = divide_up(vectors, Index{1} << plan.column_bits);
  plan.column_tiles = Divisor(column_tiles);
  const Index tiles =
      divide_up(plan.kept_turns, block_threads >> plan.group_bits) * (plan.keeps_columns ? column_tiles : 1);

  const int members_bits = plan.group_bits - (plan.keeps_columns ? plan.column_bits : 0);
  const Index tile_bytes = (block_threads >> members_bits) * (plan.keeps_columns ? width : 1) * state_bytes;
  const Index fewest_turns =
      larger(fewest_shared_turns, divide_up(tile_bytes * read_to_state_ratio, Index{block_threads} * vector_bytes));
  const Index fewest_splits = larger(divide_up(turns_per_thread(), longest_sum), 1);
  // The split rounds down to whole waves: a few blocks more would start when the others end, and take as long again.
  const Index waves = divide_up(tiles * fewest_splits, plenty_of_blocks);
  const Index wanted = waves * plenty_of_blocks / tiles;
  const Index room =
      tiles > ticket_count ? 1 : smaller(static_cast<Index>(workspace_bytes(0)) / (tiles * tile_bytes), most_grid_side);
  const Index splits = larger(smaller(smaller(wanted, room), turns_per_thread() / fewest_turns), 1);
  const Index row_splits = larger(smaller(splits, plan.reduced_turns >> (plan.group_bits - plan.column_bits)), 1);
  return {checked_blocks(tiles), static_cast<unsigned>(plan.keeps_columns ? 1 : splits / row_splits),
          static_cast<unsigned>(row_splits)};
}

/// Batches go along the columns where a thread has several vectors in a row, and otherwise down one reduced loop.
inline void plan_batches(ReducePlan& plan, const Stage<Cuda>& stage, const Layout& layout, const Slot* slots, dim3 grid,
                         int width) {
  for (const Operand& operand : stage.folded) {
    if (operand.in_memory() && !slots[&operand - stage.operands.first].is_wide) return;
  }
  const Index column_step = (Index{grid.y} * width) << plan.column_bits;
  if (!plan.keeps_columns && column_step < layout.columns) {
    plan.batch_columns = column_step;
  } else if (layout.loop_count == plan.kept_loops + 1) {
    plan.batch_turns = Index{grid.z} << (plan.group_bits - plan.column_bits);
  }
}

template <class Device>
[[gnu::noinline]] void launch_reduction(const Stage<Device>& stage, const void* kernel, void* parameters,
                                        Layout& layout, Slot* slots, ReducePlan& plan, int width, Index state_bytes) {
  const FoldLoops loops(stage, stage.operands, stage.targets);
  const Loops& kept = loops.kept;
  const Loops& reduced = loops.folded;
  plan.keeps_columns = loops.keeps_nearest_axis();
  plan.kept_turns = kept.turns(plan.keeps_columns ? 1 : 0);
  plan.reduced_turns = reduced.turns(plan.keeps_columns ? 0 : 1);
  plan.count = reduced.turns();

  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(plan.keeps_columns ? kept : reduced);
  plan.kept_loops = table.add_loops(kept, plan.keeps_columns ? 1 : 0);
  table.add_loops(reduced, plan.keeps_columns ? 0 : 1);
  const bool is_wide = table.choose_width(width, stage.folded, {});
  const dim3 grid = shape_reduction(plan, layout, width, state_bytes);
  if (!plan.keeps_columns) table.skew_for(loops.guide, plan.column_bits);
  plan_batches(plan, stage, layout, slots, grid, width);
  const unsigned sharing = grid.y * grid.z;
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(Index{grid.x} * sharing, "block"), ", ",
                           sharing > 1 ? text({sharing, " to a result, "}) : "", access_name(is_wide)})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  if (sharing > 1) {
    plan.partials = launch.workspace().data;
    plan.tickets = launch.tickets();
  }
  launch_kernel(launch, kernel, grid, block_threads, parameters);
}

}  // namespace sinter::detail::cuda
