#pragma once

// Decides how a matrix product is blocked, whether it is transposed, and how it is split among threads.

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/gemm_call.hpp"

namespace sinter::detail::host::dense {

/// How one matrix of d is computed. It does not depend on the number of threads, and so neither does the result.
struct Plan {
  /// Whether the transpose of d is computed instead, as b.t() @ a.t(). The fields below then describe that product.
  bool swapped = false;
  Index rows = 0;
  Index columns = 0;
  /// The part of k that one pass takes, in elements, and the columns of the right operand that then fit in L2.
  Index pass_depth = 0;
  Index slab_columns = 0;
  bool packs_left = false;
  bool packs_right = false;
  bool prefetches_left = false;
  bool prefetches_output = false;
  /// Whether the right operand can be packed as it is stored, word by word.
  bool right_has_words = false;
  /// Whether the product has too few rows for tiles, and runs as matrix-vector products. The fields from `pass_depth`
  /// to `right_has_words` are then unused.
  bool has_few_rows = false;
};

/// How an operand is stored.
struct Layout {
  Index row;
  Index column;
  /// What its Reader says: whether it converts, and whether it has kernels for several rows.
  bool converts;
  bool takes_several_rows;

  /// Its neighbours along k lie as the words that the tiles take.
  bool has_words;

  Layout transposed() const { return {column, row, converts, takes_several_rows, has_words}; }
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

inline namespace SINTER_HOST_LOOPS {

/// Cuts `total` into the fewest equal parts of about `limit` at most, and returns their size as a multiple of
/// `granule`.
inline Index even_part(Index total, Index limit, Index granule) {
  return total <= limit ? total : round_up(divide_up(total, divide_up(total, limit)), granule);
}

inline Plan plan_blocks(const Machine& machine, Index rows, Index depth, Index columns, const Layout& left,
                        const Layout& right) {
  const Index bytes = machine.element_bytes;
  const Index l1_bytes = caches().first;
  Index slab_bytes = tuning::slab_bytes();
  const Index words = divide_up(depth, machine.word_elements);
  Index pass_depth =
      even_part(words, machine.pass_depth > 0 ? machine.pass_depth : tuning::pass_depth(), tuning::depth_granule);
  bool packs_right = true;

  if (right.column == 1) {
    if (!right.converts && pass_depth * right.row * bytes <= l1_bytes) {
      // The right operand fits in L1, so packing helps only where its vectors straddle cache lines.
      packs_right = (right.row & (machine.lanes - 1)) != 0 && rows >= tuning::min_rows_to_realign;
    } else if (!right.converts && rows <= tuning::max_rows_unpacked) {
      // The right operand is read in place, as many rows at once as the hardware prefetcher can follow.
      packs_right = false;
      pass_depth = even_part(depth, tuning::unpacked_pass_depth, 1);
    } else if (rows <= tuning::max_rows_shallow) {
      // Packing is much of the work, and goes faster along longer rows.
      pass_depth = even_part(words, tuning::shallow_pass_depth, tuning::depth_granule);
      slab_bytes /= 2;
    }
  }
  const Index most_columns = smaller(slab_bytes / (pass_depth * bytes), tuning::most_slab_columns);
  // A column-major strip takes a cache line for each step, and lines a large power of two apart evict each other.
  const Index step_bytes = left.column * bytes;
  const Index strip_footprint = pass_depth * larger(cache_line_bytes, step_bytes & -step_bytes);
  return {.rows = rows,
          .columns = columns,
          .pass_depth = smaller(pass_depth * machine.word_elements, depth),
          .slab_columns = even_part(columns, most_columns, machine.tile_columns),
          .packs_left = left.converts ? !left.has_words : left.column != 1 && strip_footprint > l1_bytes,
          .packs_right = packs_right,
          .prefetches_left = rows * words * bytes > tuning::cached_operand_bytes,
          .right_has_words = right.has_words};
}

/// Estimates the time that a plan takes, in tenths of a cycle.
inline Index cost(const Machine& machine, const Plan& plan, Index depth, const Layout& left, const Layout& right) {
  const Index vectors = pad_to(plan.columns, machine.lanes) >> __builtin_ctzll(machine.lanes);
  Index step = tuning::multiply_add_cost * larger(pad_to(plan.rows, 2), short_tile_rows) * vectors;
  if (plan.packs_right)
    step += right.column == 1 ? tuning::pack_vector_cost * vectors : tuning::pack_element_cost * plan.columns;
  if (plan.packs_left) {
    step += left.column == 1 ? tuning::pack_vector_cost * plan.rows >> __builtin_ctzll(machine.lanes)
                             : tuning::pack_element_cost * plan.rows;
  }
  return step * divide_up(depth, machine.word_elements);
}

/// Whether so few rows should go to a reader's kernels for several rows, if it has those.
inline bool suits_several_rows(Index rows, Index depth, Index columns) {
  return rows <= tuning::max_few_rows && depth >= tuning::min_dot_depth_per_row * rows &&
         columns >= tuning::min_columns_for_several_rows;
}

/// Plans one matrix of a call. Computing the transpose pays where it avoids transposing a large b, as in a linear
/// layer, or where it fills the vectors better.
inline Plan plan_product(const Machine& machine, const GemmCall& call, const Layout& a, const Layout& b) {
  if (machine.needs_tiles_in_order) return plan_blocks(machine, call.m, call.k, call.n, a, b);
  const bool few_long_dots =
      2 * call.m <= machine.lanes && a.column == 1 && b.row == 1 && call.k >= tuning::min_dot_depth_per_row * call.m;
  if (call.m == 1 || (few_long_dots && !machine.is_16_bit) ||
      (b.takes_several_rows && suits_several_rows(call.m, call.k, call.n))) {
    return {.rows = call.m, .columns = call.n, .has_few_rows = true};
  }
  if (call.n == 1 || (a.takes_several_rows && suits_several_rows(call.n, call.k, call.m))) {
    return {.swapped = true, .rows = call.n, .columns = call.m, .has_few_rows = true};
  }
  if (call.m * call.n * call.k < tuning::min_work_to_compare_plans)
    return plan_blocks(machine, call.m, call.k, call.n, a, b);

  Plan straight = plan_blocks(machine, call.m, call.k, call.n, a, b);
  const Index output_bytes = call.batch_count() * call.m * call.n * machine.element_bytes;
  straight.prefetches_output = output_bytes > tuning::cached_operand_bytes;

  Plan swapped = plan_blocks(machine, call.n, call.k, call.m, b.transposed(), a.transposed());
  swapped.swapped = true;
  const Index transposing_d = tuning::transpose_element_cost * call.m * call.n + tuning::transpose_setup_cost;
  const bool pays = cost(machine, swapped, call.k, b.transposed(), a.transposed()) + transposing_d <
                    cost(machine, straight, call.k, a, b);
  return pays ? swapped : straight;
}

inline Split split_work(const Machine& machine, const Plan& plan, Index matrices, Index depth) {
  using tuning::cycles_worth_a_thread;
  const Index rows = plan.rows;
  const Index columns = plan.columns;
  const Index vectors = pad_to(columns, machine.lanes) >> __builtin_ctzll(machine.lanes);
  const double cycles_per_vector =
      plan.has_few_rows ? tuning::few_rows_cycles_per_vector : tuning::tile_cycles_per_vector;
  const double cycles = static_cast<double>(matrices * rows * vectors) * static_cast<double>(depth) * cycles_per_vector;
  Split split{matrices, rows, columns};
  if (cycles < 2 * cycles_worth_a_thread) return split;
  Index threads = thread_count();
  if (cycles < static_cast<double>(threads) * cycles_worth_a_thread) {
    threads = static_cast<Index>(cycles / cycles_worth_a_thread);
  }
  if (threads == 1) return split;

  const Index tasks_per_thread = cycles < tuning::cycles_worth_balancing ? 1 : tuning::balancing_tasks_per_thread;
  split.matrices_per_task = divide_up(matrices, tasks_per_thread * threads);
  Index parts = 1;
  while (matrices < tuning::whole_matrices_per_thread * threads && matrices * parts % threads != 0) ++parts;
  // A few rows take a block of columns at a time anyway, so parts that are at least that wide cost them nothing.
  if (plan.has_few_rows && matrices == 1)
    parts *= smaller(tasks_per_thread, larger(columns / (parts * tuning::few_rows_buffer_elements), 1));

  // The columns of d are cut between whole vectors, so that each is written by the same instructions in any split.
  const Index granule_rows = plan.has_few_rows ? rows : plan.swapped ? tuning::widest_vector_lanes : short_tile_rows;
  const Index granule_columns = plan.has_few_rows ? tuning::few_rows_column_granule : machine.tile_columns;
  Index least = -1;
  for (Index row_parts = 1; row_parts <= parts; ++row_parts) {
    const Index height = smaller(rows, round_up(divide_up(rows, row_parts), granule_rows));
    const Index width = smaller(columns, round_up(divide_up(columns, parts / row_parts), granule_columns));
    const Index extra_columns = plan.swapped ? tuning::swapped_part_overhead_columns : tuning::part_overhead_columns;
    const Index work = (height + tuning::part_overhead_rows) * (width + extra_columns);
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
