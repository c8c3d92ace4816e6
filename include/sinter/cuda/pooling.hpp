#pragma once

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/lanes.hpp"
#include "sinter/stages/pooling.hpp"

// Each thread folds one window, and neighbouring threads neighbouring windows, so the first cache serves what those
// share. A large window is dealt out to several threads of a block, which merge their states in a fixed order.

namespace sinter::detail {
namespace cuda {

struct PoolPlan {
  PoolWindows windows;
  /// Of the results.
  Index count;
  Divisor columns;
  Divisor rows;
  /// The table's loops before this one count the planes, and this one the rows.
  int row_loop;
  /// `1 << window_bits` threads share a window. The lowest `column_bits` of their numbers go along its rows.
  int window_bits;
  int column_bits;
};

template <class Tree, int Count>
struct PoolParameters {
  Table<Count> table;
  PoolPlan plan;
  Tree tree;
};

template <class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    pool_kernel(const __grid_constant__ PoolParameters<Tree, Count> given) {
  constexpr int slot = fold_slot<Tree>;
  using Reducer = typename NodeAt<slot, Tree>::reducer;
  const Table<Count>& table = given.table;
  const PoolPlan& plan = given.plan;
  const int thread = static_cast<int>(threadIdx.x);
  const int member = thread & ((1 << plan.window_bits) - 1);

  Index number = (Index{blockIdx.x} << (block_bits - plan.window_bits)) + (thread >> plan.window_bits);
  // Threads past the last result still take part in their warp's shuffles.
  const bool is_real = number < plan.count;
  const Index column = plan.columns.split(number);
  const Index row = plan.rows.split(number);
  Offsets<Count> plane;
  plane.advance(table, 0, plan.row_loop, number);

  const CellRange rows = is_real ? plan.windows.rows.cells(row) : CellRange{};
  const CellRange columns = plan.windows.columns.cells(column);
  const auto to = static_cast<std::int32_t>(row * plan.columns.value + column);
  auto state = Reducer::identity();
#pragma unroll 1
  for (Index y = rows.begin + (member >> plan.column_bits); y < rows.end;
       y += 1 << (plan.window_bits - plan.column_bits)) {
    Offsets<Count> offsets = plane;
    offsets.step(table, plan.row_loop, y);
#pragma unroll 1
    for (Index x = columns.begin + (member & ((1 << plan.column_bits) - 1)); x < columns.end;
         x += 1 << plan.column_bits) {
      const auto reader = fetch<first_slot_of_step<slot, Tree>>(node_at<slot>(given.tree).tree,
                                                                Loader<1, Count>{table, offsets, {x, 1, 1}});
      state = add_tap<Reducer>(state, reader[0], {static_cast<std::int32_t>(y * plan.windows.columns.length + x), to});
    }
  }
  state = merge_warps<Reducer, false>(merge_in_warp<Reducer>(state, 0, plan.window_bits), thread, 0, plan.window_bits);
  if (!is_real || member != 0) return;

  plane.step(table, plan.row_loop, row);
  FoldedLoader<typename Reducer::type, 1, Count> loader{{table, plane, {column, 1, 1}}, {}};
  loader.results.values[0] =
      Reducer::finish(state, plan.windows.rows.counted_cells(row) * plan.windows.columns.counted_cells(column));
  store_results<Outputs>(given.tree, loader);
}

/// A thread shares its taps with another if it has more than the first number and the GPU has room for more threads, or
/// more than the second in any case. Its neighbours' loads are then so far from its own that sectors would be wasted.
inline constexpr Index few_pool_taps = 12;
inline constexpr Index many_pool_taps = 64;

inline void share_windows(PoolPlan& plan) {
  const auto taps_along = [](const PoolAxis& axis) { return smaller(axis.widest(), axis.length); };
  Index rows = taps_along(plan.windows.rows);
  Index columns = taps_along(plan.windows.columns);
  for (; plan.window_bits < block_bits; ++plan.window_bits) {
    const bool has_room = plan.count << plan.window_bits < plenty_of_blocks * block_threads;
    if (rows * columns <= (has_room ? few_pool_taps : many_pool_taps)) return;
    if (columns > 1) {
      columns = divide_up(columns, 2);
      ++plan.column_bits;
    } else {
      rows = divide_up(rows, 2);
    }
  }
}

template <class Device>
[[gnu::noinline]] void launch_pooling(const Stage<Device>& stage, const void* kernel, void* parameters, Layout& layout,
                                      Slot* slots, PoolPlan& plan) {
  plan.windows = static_cast<const PoolStage<Device>&>(stage).windows;
  plan.count = stage.shape.count();
  plan.columns = Divisor(plan.windows.columns.count);
  plan.rows = Divisor(plan.windows.rows.count);
  share_windows(plan);

  Loops planes(stage.shape, plane_axes);
  planes.merge(stage.operands, stage.targets);
  FullShape with_rows = single_element;
  with_rows[row_axis] = larger(plan.windows.rows.length, plan.windows.rows.count);
  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(last_axis, plan.windows.columns.count);
  plan.row_loop = table.add_loops(planes, 0);
  table.add_loops(Loops(with_rows, all_axes), 0);

  const unsigned blocks = checked_blocks(divide_up(plan.count, block_threads >> plan.window_bits));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ", counted(1 << plan.window_bits, "thread"), " a window"})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  launch_kernel(launch, kernel, blocks, block_threads, parameters);
}

struct PoolLauncher {
  template <class Tree, class Outputs>
  static void launch(const Stage<Cuda>& stage) {
    PoolParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
    launch_pooling(stage, reinterpret_cast<const void*>(&pool_kernel<Bare<Tree>, Bare<Outputs>>), &parameters,
                   parameters.table, parameters.table.slots, parameters.plan);
  }
};

}  // namespace cuda

template <class Reducer, int Axes>
struct DeviceKernel<Pooling<Reducer, Axes>, Cuda> {
  template <class E>
  static void run(Evaluation<Cuda>& evaluation, OperandList targets, const E& root) {
    Lowering<Pooling<Reducer, Axes>>::template run_with<cuda::PoolLauncher>(evaluation, targets, root);
  }
};

}  // namespace sinter::detail
