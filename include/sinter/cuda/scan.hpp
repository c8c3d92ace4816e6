#pragma once

#include "sinter/cuda/lanes.hpp"
#include "sinter/cuda/row_sharing.hpp"
#include "sinter/lower/loop_plans.hpp"
#include "sinter/stages/scan.hpp"

// One launch for any axis. The columns are the scanned axis: a thread takes a few neighbours of them, the threads of a
// line scan those totals together, and the block moves on with a carry. Where lines are nearer in memory than columns,
// neighbouring threads take neighbouring lines.
//
// A few long lines are shared between blocks, as long rows are: a first pass leaves the total of each piece, and in the
// second each block merges those before its own in a fixed order, so results repeat from run to run.

namespace sinter::detail {
namespace cuda {

struct ScanPlan {
  Index lines;
  /// The columns that one block takes.
  Index piece_length;
  /// The bits of a thread's number from `low` up to before `high` go along its line. The others choose the line.
  int low;
  int high;
  /// Its rows are groups of the lines that one block has.
  RowSharing sharing;
};

template <class Tree, int Count>
struct ScanParameters {
  Table<Count> table;
  ScanPlan plan;
  Tree tree;
};

template <class State>
struct Prefix {
  /// Of the threads before this one in its line, and of them all.
  State before;
  State total;
};

/// Every thread of the block calls it.
template <class Reducer, class State>
SINTER_DEVICE_FN Prefix<State> scan_threads(State total, int thread, int low, int high) {
  State before = Reducer::identity();
#pragma unroll
  for (int bit = 0; bit < warp_bits; ++bit) {
    if (bit < low || bit >= high) continue;
    const State other = exchange_fields(total, 1 << bit, CountTo<State::size>{});
    if ((thread >> bit & 1) != 0) before = Reducer::merge(other, before);
    total = Reducer::merge(total, other);
  }
  if (high <= warp_bits) return {before, total};
  auto* of_warps = static_cast<State*>(shared_memory<block_threads * largest_state>());
  __syncthreads();  // for the readers of an earlier call
  of_warps[thread] = total;
  __syncthreads();
  State earlier = Reducer::identity();
  total = earlier;
  const int first = thread & ~((1 << high) - warp_size);
#pragma unroll 1
  for (int other = first; other < first + (1 << high); other += warp_size) {
    if (other == thread) earlier = total;
    total = Reducer::merge(total, of_warps[other]);
  }
  return {Reducer::merge(earlier, before), total};
}

template <class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    scan_kernel(const __grid_constant__ ScanParameters<Tree, Count> given) {
  constexpr int slot = fold_slot<Tree>;
  constexpr int width = width_of<Tree, Outputs>;
  using Reducer = typename NodeAt<slot, Tree>::reducer;
  using State = typename Reducer::State;
  const Table<Count>& table = given.table;
  const ScanPlan& plan = given.plan;
  const RowSharing& sharing = plan.sharing;

  RowJob job{static_cast<int>(blockIdx.x), 0, 1};
  if (sharing.is_on()) {
    draw_job(sharing);
    job = job_of_block();
  }
  const int thread = static_cast<int>(threadIdx.x);
  const int positions = 1 << (plan.high - plan.low);
  const int position = (thread >> plan.low) & (positions - 1);
  const int own_line = (thread & ((1 << plan.low) - 1)) + (thread >> plan.high << plan.low);
  const Index line = Index{job.row} * (block_threads / positions) + own_line;
  // Threads past the last line still take part in their warp's shuffles.
  const bool is_real = line < plan.lines;
  Offsets<Count> offsets;
  offsets.advance(table, 0, table.loop_count, is_real ? line : 0);

  State carry = Reducer::identity();
  const auto total_of_piece = [&](int piece) -> State& {
    return reinterpret_cast<State*>(
        sharing.partials)[((job.row * sharing.pieces.value + piece) << plan.low) + own_line];
  };
  if (job.pass == 1 && job.piece > 0) {
#pragma unroll 1
    for (int piece = position; piece < job.piece; piece += positions)
      carry = Reducer::merge(carry, load_fresh(total_of_piece(piece), CountTo<State::size>{}));
    carry = scan_threads<Reducer>(carry, thread, plan.low, plan.high).total;
  }

  const Index begin = job.piece * plan.piece_length;
  const Index end = begin + plan.piece_length < table.columns ? begin + plan.piece_length : table.columns;
#pragma unroll 1
  for (Index first = begin; first < end; first += positions * width) {
    const Index column = first + position * width;
    const Place place{column, 1, is_real ? at_most(end - column, width) : 0};
    State states[width];
    State own = Reducer::identity();
#pragma unroll
    for (State& state : states) state = own;
    if (place.count > 0) {
      const auto reader = fetch<first_slot_of_step<slot, Tree>>(node_at<slot>(given.tree).tree,
                                                                Loader<width, Count>{table, offsets, place});
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (lane < place.count) own = Reducer::add(own, reader[lane]);
        states[lane] = own;
      }
    }
    const Prefix<State> prefix = scan_threads<Reducer>(own, thread, plan.low, plan.high);
    if (job.pass == 1 && place.count > 0) {
      FoldedLoader<typename Reducer::type, width, Count> loader{{table, offsets, place}, {}};
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        loader.results.values[lane] =
            Reducer::finish(Reducer::merge(carry, Reducer::merge(prefix.before, states[lane])), 0);
      }
      store_results<Outputs>(given.tree, loader);
    }
    carry = Reducer::merge(carry, prefix.total);
  }
  if (job.pass == 1) return;
  if (position == 0) total_of_piece(job.piece) = carry;
  __threadfence();
  __syncthreads();
  if (thread == 0) count_as_done(sharing, job);
}

/// A line is shared only between blocks that each make this many turns, as fewer would not repay the second pass.
inline constexpr Index fewest_scan_turns = 4;

/// Shapes the blocks for lines of this many vectors, and returns how many groups of lines there are.
inline Index shape_scan(ScanPlan& plan, const FoldLoops& loops, Index vectors) {
  plan.lines = loops.kept.turns();
  plan.low = loops.keeps_nearest_axis() ? static_cast<int>(smaller(log2_up(loops.kept.extent(0)), warp_bits)) : 0;
  const int most = static_cast<int>(smaller(plan.low + log2_up(vectors), block_bits));
  const auto groups_with = [&](int high) { return divide_up(plan.lines, block_threads >> (high - plan.low)); };
  // Within a warp a scan needs no barrier, so a line gets more threads only while the GPU has room for them.
  plan.high = static_cast<int>(smaller(most, warp_bits));
  while (plan.high < most && groups_with(plan.high) < plenty_of_blocks) ++plan.high;
  return groups_with(plan.high);
}

template <class Device>
[[gnu::noinline]] void launch_scan(const Stage<Device>& stage, const void* kernel, void* parameters, Layout& layout,
                                   Slot* slots, ScanPlan& plan, int width) {
  const FoldLoops loops(stage, stage.operands, stage.targets);
  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(loops.folded);
  table.add_loops(loops.kept, 0);
  const bool is_wide = table.choose_width(width, stage.operands, stage.targets);
  const Index groups = shape_scan(plan, loops, divide_up(layout.columns, width));

  const Index turn_length = Index{width} << (plan.high - plan.low);
  const Index turns = divide_up(layout.columns, turn_length);
  const bool may_share = plan.high == block_bits && 2 * groups <= plenty_of_blocks;
  const Index wanted = may_share ? smaller(divide_up(plenty_of_blocks, groups), turns / fewest_scan_turns) : 1;
  plan.piece_length = divide_up(turns, larger(wanted, 1)) * turn_length;
  const Index pieces = divide_up(layout.columns, plan.piece_length);
  constexpr int passes = 2;
  const unsigned blocks = checked_blocks(pieces > 1 ? passes * groups * pieces : groups);
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ",
                           pieces > 1 ? counted(pieces, "block") : counted(turn_length / width, "thread"), " a line, ",
                           plan.low > 0 ? "neighbouring threads on neighbouring lines" : access_name(is_wide)})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  if (pieces > 1) {
    plan.sharing = {Divisor(pieces), Divisor(groups), passes, launch.tickets(),
                    static_cast<char*>(launch.workspace().data)};
  }
  launch_kernel(launch, kernel, blocks, block_threads, parameters);
}

struct ScanLauncher {
  template <class Tree, class Outputs>
  static void launch(const Stage<Cuda>& stage) {
    ScanParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
    launch_scan(stage, reinterpret_cast<const void*>(&scan_kernel<Bare<Tree>, Bare<Outputs>>), &parameters,
                parameters.table, parameters.table.slots, parameters.plan, width_of<Tree, Outputs>);
  }
};

}  // namespace cuda

template <IsScan Op>
struct DeviceKernel<Op, Cuda> {
  template <class E>
  static void run(Evaluation<Cuda>& evaluation, OperandList targets, const E& root) {
    Lowering<Op>::template run_with<cuda::ScanLauncher>(evaluation, targets, root);
  }
};

}  // namespace sinter::detail
