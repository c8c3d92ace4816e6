#pragma once

#include <utility>

#include "sinter/cuda/sort_kernels.hpp"

// Plans the launches of a sort.

namespace sinter::detail {
namespace cuda {

/// A piece has up to two entries for each thread of a block: 32 KiB of shared memory, with the widest keys.
inline constexpr int most_piece_bits = 11;
static_assert(1 << most_piece_bits == 2 * sort_threads);
/// Short rows go into smaller blocks, which spread over more multiprocessors.
inline constexpr int fewest_sort_threads = 128;
/// Merging more than two runs at once saves launches, but each entry is then looked up in all of them. That pays while
/// the look-ups fill a large GPU only a few times over.
inline constexpr Index most_lookups = Index{1} << 20;
inline constexpr int most_merged_bits = 6;

struct SortLaunch {
  const void* kernel;
  unsigned blocks;
  int threads;
  SortStep step;
};

/// The stage's `tree` is the SortLaunch.
template <class Device>
void launch_sort_step(const Stage<Device>& stage) {
  SortLaunch given = *static_cast<const SortLaunch*>(stage.tree);
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(given.blocks, "block"), given.step.from.entries == nullptr ? ", pieces" : ", merges",
                           " of ", 1 << given.step.group_bits})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  launch_kernel(launch, given.kernel, given.blocks, static_cast<unsigned>(given.threads), &given.step);
}

inline void plan_pieces(SortLaunch& launch, Index kept) {
  SortStep& step = launch.step;
  step.group_bits = static_cast<int>(smaller(log2_up(step.from.in_row.value), most_piece_bits));
  // Pieces of half the length take half the time on a GPU that is mostly idle, if one merge still finishes the sort.
  const Index halves = divide_up(step.from.in_row.value, sort_threads);
  const bool is_one_merge = halves <= 1 << most_merged_bits &&
                            step.rows * halves * smaller(kept, sort_threads) << log2_up(halves) <= most_lookups;
  if (halves > 2 && step.rows * halves <= enough_blocks && is_one_merge) --step.group_bits;
  launch.threads = static_cast<int>(larger((1 << step.group_bits) / 2, fewest_sort_threads));
  const Index pieces = step.rows * divide_up(step.from.in_row.value, 1 << step.group_bits);
  launch.blocks = checked_blocks(divide_up(pieces << step.group_bits, Index{2} * launch.threads));
}

inline void plan_merge(SortLaunch& launch) {
  SortStep& step = launch.step;
  const Index entries = step.rows * step.from.in_row.value;
  const Index most = smaller(log2_up(divide_up(step.from.in_row.value, step.from.in_run.value)), most_merged_bits);
  step.group_bits = 1;
  while (step.group_bits < most && entries << (step.group_bits + 1) <= most_lookups) ++step.group_bits;
  step.searcher_bits = step.group_bits == 1 ? 0 : static_cast<int>(smaller(step.group_bits, warp_bits));
  launch.threads = sort_threads;
  launch.blocks = checked_blocks(divide_up(entries, sort_threads >> step.searcher_bits));
}

/// Works out the runs that a step leaves, where each keeps up to this many entries.
inline void plan_results(SortStep& step, Index kept) {
  const Index in_group = step.from.in_run.value << step.group_bits;
  const Index groups = divide_up(step.from.in_row.value, in_group);
  const Index in_run = smaller(kept, in_group);
  const Index in_last = smaller(in_run, step.from.in_row.value - (groups - 1) * in_group);
  step.groups_in_row = Divisor(groups);
  step.to = {nullptr, Divisor((groups - 1) * in_run + in_last), Divisor(in_run)};
}

template <class Device>
[[gnu::noinline]] void run_sort(Evaluation<Device>& evaluation, const SortProblem& problem, const void* sort_pieces,
                                const void* merge_runs, int entry_size) {
  SortLaunch launch{sort_pieces, 0, 0, {}};
  SortStep& step = launch.step;
  // The source, and the runs that the step before has left.
  Operand inputs[] = {problem.source, {}};
  const Loops rows = problem.rows();
  TableWriter table(step.table, step.table.slots, {inputs, 1}, problem.results);
  table.set_columns(problem.axis, problem.length());
  table.add_loops(rows, 0);
  step.rows = rows.turns();
  step.from = {nullptr, Divisor(problem.length()), Divisor(1)};
  step.is_descending = problem.is_descending;
  plan_pieces(launch, problem.kept);

  // Steps take turns with two temporaries. Runs only shrink, so the first size of each is enough.
  Operand written{};
  for (int input_count = 1;; input_count = 2) {
    plan_results(step, problem.kept);
    const bool is_last = step.groups_in_row.value == 1;
    if (!is_last) {
      const Index count = step.rows * step.to.in_row.value;
      if (written.storage == nullptr) written = evaluation.temporary(full_shape({&count, 1}), entry_size);
      step.to.entries = written.address();
    }
    Stage<Device> stage({problem.name}, &launch_sort_step<Device>, &launch, {inputs, input_count},
                        is_last ? problem.results : OperandList{&written, 1});
    evaluation.launch(stage);
    if (is_last) return;
    std::swap(inputs[1], written);
    step.from = step.to;
    launch.kernel = merge_runs;
    plan_merge(launch);
  }
}

}  // namespace cuda

template <>
struct SortKernels<Cuda> {
  template <class T>
  static void run(Evaluation<Cuda>& evaluation, const SortProblem& problem) {
    cuda::run_sort(evaluation, problem, reinterpret_cast<const void*>(&cuda::sort_pieces_kernel<cuda::Bare<T>>),
                   reinterpret_cast<const void*>(&cuda::merge_runs_kernel<cuda::Bare<T>>),
                   sizeof(SortEntry<SortKey<T>>));
  }
};

}  // namespace sinter::detail
