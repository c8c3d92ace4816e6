#pragma once

#include <cstring>
#include <initializer_list>

#include "sinter/host/row_worker.hpp"

// A row stage runs its steps one after another on a group of rows, which stays in cache between them. The lanes of its
// kernels go along each row, or across the rows where those are short or nearer in memory.

namespace sinter::detail::host {

inline namespace SINTER_HOST_LOOPS {

inline Sides groups_of(const RowPlan& plan) {
  const Index group_elements = plan.streams    ? streamed_group_elements
                               : plan.is_large ? large_group_elements
                                               : cached_group_elements;
  const Index height =
      plan.across ? lanes_across(2 * plan.longest) : smaller(larger(group_elements / plan.longest, 1), fold_lanes);
  return {plan.rows, 0, height, plan.across ? fold_lanes : 1};
}

[[gnu::noinline]] inline void run_rows(const RowPlan& plan) {
  const Sides groups = groups_of(plan);
  for_runs_of_pieces(groups.count(), 2 * groups[0].count * plan.longest, [&](Index next, Index last) {
    while (next < last) {
      const Side first = groups[next];
      const bool is_one_run = first.is_one_run();
      RowWorker worker(plan, first);
      for (; next < last; ++next) {
        const Side rows = groups[next];
        if (rows.count != first.count || rows.is_one_run() != is_one_run) break;
        worker.run(rows, next + 1 < last && rows.first + 2 * rows.count <= plan.rows.turns());
      }
    }
    if (plan.streams) finish_streaming();
  });
}

/// The plan has been kept. A replay of one group keeps its worker too, which takes longer to lay out than to run.
[[gnu::noinline]] inline void submit_rows(const RowPlan& plan) {
  if (is_recording() && !plan.streams && plan.longest <= cached_group_elements) {
    if (const Sides groups = groups_of(plan); groups.count() == 1) {
      auto* const worker = new (recording().keep(nullptr, sizeof(RowWorker))) RowWorker(plan, groups[0]);
      return submit([worker, rows = groups[0]] { worker->run(rows, false); });
    }
  }
  submit([&plan] { run_rows(plan); });
}

/// Runs a row stage from the constant description of its steps, and the lane tree of each.
template <class Device>
[[gnu::noinline]] void run_row_stage(const Stage<Device>& bound, const RowStep* code,
                                     std::initializer_list<const void*> lanes) {
  const std::size_t bytes = lanes.size() * sizeof(RowStep);
  const Workspace memory(static_cast<Index>(bytes));
  auto* const first = static_cast<RowStep*>(std::memcpy(memory.data(), code, bytes));
  RowStep* step = first;
  for (const void* tree : lanes) {
    step->fold.tree = step->map.tree = step->map_along.tree = kept(tree, step->fold.tree_bytes + step->map.tree_bytes);
    ++step;
  }
  const RowPlan plan(kept(bound), first, step - 1);
  if (bound.reporting.note != nullptr &&
      bound.reporting.say({plan.across ? "SIMD across the rows" : "SIMD along each row", ", in cache"}))
    return;
  expect_scratch(2 * (bound.operands.count + bound.targets.count) * plan.longest * Index{sizeof(double)});
  submit_rows(kept(plan));
}

template <class Node>
concept IsScalarStep = IsStep<Node> && (Node::role != Role::keep);

template <class Part, int First, class Tree, int... I>
constexpr Scalars scalar_bits(Ints<I...> /*inputs*/) {
  return (Scalars{0} | ... | (Scalars{IsScalarStep<NodeAt<First + inputs_of<Part>.slots[I], Tree>>} << I));
}

/// The inputs of Part, whose first slot in Tree is First, that have one value for each row.
template <class Part, int First, class Tree>
inline constexpr Scalars scalars_of =
    scalar_bits<Part, First, Tree>(CountTo<static_cast<int>(smaller(inputs_of<Part>.count, most_scalars))>{});

/// A step that maps Part, whose first slot in Tree is First.
template <Role R, class Part, class Outputs, int First, class Tree>
constexpr RowStep map_step(int slot, int result_size, bool is_copy) {
  constexpr Scalars scalars = R == Role::per_row ? 0 : scalars_of<Part, First, Tree>;
  return {slot,   First, R, result_size, is_copy, {}, map_kernel<Part, Outputs>, map_kernel<Part, Outputs, scalars>,
          scalars};
}

template <int Slot, class Tree>
constexpr RowStep step_at() {
  using Node = NodeAt<Slot, Tree>;
  using Part = typename Node::tree_type;
  using T = typename Node::type;
  constexpr int first = first_slot_of_step<Slot, Tree>;
  if constexpr (Node::role == Role::fold) {
    constexpr Scalars scalars = scalars_of<Part, first, Tree>;
    constexpr FoldKernel kernel = fold_kernel<typename Node::reducer, Part, true, false, scalars>;
    return {Slot, first, Role::fold, sizeof(T), false, kernel, {}, {}, scalars};
  } else {
    constexpr bool is_copy = !IsApply<Part> && std::same_as<LanesOf<Part>, Input<T>>;
    return map_step<Node::role, Part, Pack<T>, first, Tree>(Slot, sizeof(T), is_copy);
  }
}

/// The last step. Only a stage whose steps are all cheap is bound by the cache, and so gains by a pipeline.
template <Role R, class Outputs, class Tree, int... Slot>
constexpr RowStep last_step() {
  RowStep step = map_step<R, Tree, Outputs, 0, Tree>(Tree::slots, 0, false);
  constexpr RowStep earlier[] = {step_at<Slot, Tree>()..., {}};
  constexpr auto first_fold = [](const auto& steps) {
    int slot = -1;
    for (int i = sizeof...(Slot) - 1; i >= 0; --i) {
      if (steps[i].role == Role::keep && !steps[i].is_copy) return -1;
      if (steps[i].role == Role::fold) slot = steps[i].scalars == 0 ? steps[i].slot : -1;
    }
    return slot;
  };
  if constexpr (constexpr int slot = first_fold(earlier); R == Role::keep && Outputs::size == 1 && slot >= 0) {
    using Fold = NodeAt<slot, Tree>;
    step.with_next_fold = pipelined_clones<typename Fold::reducer, typename Fold::tree_type, Tree, TypeAt<0, Outputs>,
                                           scalars_of<Tree, 0, Tree>>();
  }
  return step;
}

template <class T>
const void* erased(const T& value) {
  return &value;
}

template <class Outputs, bool Ends, class Tree, int... Slot>
void run_row(const Stage<Host>& stage, const Tree& tree, Ints<Slot...> /*steps*/) {
  constexpr Role role = Ends ? Role::per_row : Role::keep;
  static constexpr RowStep steps[] = {step_at<Slot, Tree>()..., last_step<role, Outputs, Tree, Slot...>()};
  run_row_stage(stage, steps, {erased(lanes_of(node_at<Slot>(tree).tree))..., erased(lanes_of(tree))});
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
