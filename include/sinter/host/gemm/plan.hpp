#pragma once

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/gemm_call.hpp"

#ifndef KNOB
#define KNOB(i, v) (v)
#endif

namespace sinter::detail::host::dense {

/// What planning needs to know of the element type and the instruction set.
struct Machine {
  Index lanes;
  Index tile_rows;
  Index tile_columns;
  /// Of a sum.
  Index element_bytes;
  /// The elements are 16-bit, so the kernels can neither read nor write them where they lie.
  bool converts;
};

/// How one matrix of d is computed. It does not depend on the number of threads, and so neither does the result.
struct Plan {
  /// Computes the transpose of d, as b.t() @ a.t(). The fields below speak of that product.
  bool swapped;
  Index rows;
  Index columns;
  /// The part of k that one pass takes, and the columns that go with it.
  Index pass_depth;
  Index block_columns;
  bool packs_left;
  bool packs_right;
};

/// How the work is cut into tasks: runs of matrices, each in a grid of parts.
struct Split {
  Index matrices_per_task;
  Index rows_per_task;
  Index columns_per_task;
  Index row_parts = 1;
  Index column_parts = 1;
  Index tasks = 1;
};

/// A multiple of every tile's height and of every vector's width.
inline constexpr Index row_granule = 48;

inline namespace SINTER_HOST_LOOPS {

/// The size of the fewest equal parts of `total`, each a multiple of `granule`, that are about `limit` at most.
inline Index even_part(Index total, Index limit, Index granule) {
  return total <= limit ? total : round_up(divide_up(total, divide_up(total, limit)), granule);
}

struct Strides {
  Index row;
  Index column;
};

inline Plan plan_blocks(const Machine& machine, Index rows, Index depth, Index columns, Strides left, Strides right) {
  const Index block_bytes = KNOB(0, 256) << 10;  // half of a small L2
  const Index bytes = machine.element_bytes;
  Plan plan{false, rows, columns, even_part(depth, KNOB(1, 512), 8), columns, true, true};

  if (!machine.converts && right.column == 1) {
    const bool is_small = plan.pass_depth * right.row * bytes <= KNOB(2, 32) << 10;
    const bool is_read_once = rows <= KNOB(3, 12);
    plan.packs_right = !is_small && !is_read_once;
    // As many rows at once as the hardware prefetcher can follow.
    if (!is_small && is_read_once) plan.pass_depth = even_part(depth, KNOB(4, 16), 1);
  }
  if (plan.pass_depth * columns * bytes > block_bytes) {
    plan.block_columns = even_part(columns, block_bytes / (plan.pass_depth * bytes), machine.tile_columns);
  }
  // A column-major strip takes a cache line for each step, and lines a large power of two apart evict each other.
  const Index step_bytes = left.column * bytes;
  const Index footprint = plan.pass_depth * larger(64, step_bytes & -step_bytes);
  plan.packs_left = machine.converts || (left.column != 1 && footprint > KNOB(5, 32) << 10);
  return plan;
}

/// Roughly, in tenths of a cycle.
inline Index cost(const Machine& machine, const Plan& plan, Index depth, Strides right) {
  const Index vectors = pad_to(plan.columns, machine.lanes) >> __builtin_ctzll(machine.lanes);
  Index step = 5 * larger(pad_to(plan.rows, 2), short_tile_rows) * vectors;
  if (plan.packs_right) step += right.column == 1 ? KNOB(6, 20) * vectors : KNOB(7, 4) * plan.columns;
  if (plan.packs_left) step += KNOB(7, 4) * plan.rows * divide_up(plan.columns, plan.block_columns);
  return step * depth;
}

/// Swapping pays where it spares the transposition of a large b, as in a linear layer, or fills the vectors better.
inline Plan plan_product(const Machine& machine, const GemmCall& call) {
  const Strides a{call.a.row_stride, call.a.column_stride};
  const Strides b{call.b.row_stride, call.b.column_stride};
  const Plan straight = plan_blocks(machine, call.m, call.k, call.n, a, b);
  if (machine.converts || call.m * call.n * call.k < 4096) return straight;

  Plan swapped = plan_blocks(machine, call.n, call.k, call.m, {b.column, b.row}, {a.column, a.row});
  swapped.swapped = true;
  const Index transposition = KNOB(8, 6) * call.m * call.n + 1000;
  const bool pays =
      cost(machine, swapped, call.k, {a.column, a.row}) + transposition < cost(machine, straight, call.k, b);
  return (KNOB(9, 0) == 0 ? pays : KNOB(9, 0) == 1) ? swapped : straight;
}

/// Cuts `matrices` results of rows x columns, which take about `cycles` together, at multiples of the two granules.
inline Split split_work(Index matrices, Index rows, Index columns, Index granule_rows, Index granule_columns,
                        double cycles) {
  constexpr double cycles_worth_a_thread = 25'000;
  Split split{matrices, rows, columns};
  if (cycles < 2 * cycles_worth_a_thread) return split;
  Index threads = thread_count();
  if (cycles < static_cast<double>(threads) * cycles_worth_a_thread) {
    threads = static_cast<Index>(cycles / cycles_worth_a_thread);
  }
  if (threads == 1) return split;

  split.matrices_per_task = divide_up(matrices, 8 * threads);
  Index parts = 1;
  while (matrices < 4 * threads && matrices * parts % threads != 0) ++parts;

  Index least = -1;
  for (Index row_parts = 1; row_parts <= parts; ++row_parts) {
    const Index height = smaller(rows, round_up(divide_up(rows, row_parts), granule_rows));
    const Index width = smaller(columns, round_up(divide_up(columns, parts / row_parts), granule_columns));
    const Index work = (height + 8) * (width + 4);  // each part also fetches its own operands
    if (least >= 0 && work >= least) continue;
    least = work;
    split.rows_per_task = height;
    split.columns_per_task = width;
  }
  split.row_parts = divide_up(rows, split.rows_per_task);
  split.column_parts = divide_up(columns, split.columns_per_task);
  split.tasks = divide_up(matrices, split.matrices_per_task) * split.row_parts * split.column_parts;
  return split;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
