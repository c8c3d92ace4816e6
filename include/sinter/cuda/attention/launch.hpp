#pragma once

#include "sinter/cuda/attention/backward.hpp"
#include "sinter/cuda/attention/forward.hpp"
#include "sinter/cuda/runtime.hpp"

namespace sinter::detail {
namespace cuda {

/// A kernel, with the parts of its AttentionParameters that planning writes.
struct AttentionLaunch {
  const void* kernel;
  void* parameters;
  Layout& layout;
  Slot* slots;
  AttentionPlan& plan;
  PanelShape panel;
};

[[gnu::cold]] inline std::string describe_attention(const AttentionPlan& plan) {
  const int splits = plan.of_queries.splits;
  return text({counted(plan.of_queries.blocks, "block"), " of ", plan.owning_warps * warp_rows, " queries",
               plan.of_keys.blocks > 0 ? text({" and ", plan.of_keys.blocks, " of as many keys"}) : "",
               splits > 1 ? text({", up to ", splits, " sharing the keys"}) : ""});
}

inline void launch_planned(const Stage<Cuda>& stage, const AttentionLaunch& call, Launch& launch, TableWriter& table) {
  const AttentionProblem& problem = call_of(stage.tree).problem;
  const AttentionPlan& plan = call.plan;
  table.watch_indices(launch);
  if (problem.count_slot != problem.words_slot) call.layout.fault = launch.index_fault();
  constexpr int unasked_bytes = 47 * 1024;
  if (plan.shared_bytes > unasked_bytes) {
    check(cudaFuncSetAttribute(call.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most_attention_bytes(launch.architecture())),
          "cudaFuncSetAttribute");
  }
  const unsigned blocks = checked_blocks(Index{plan.of_queries.blocks} + plan.of_keys.blocks);
  if (blocks > 0)
    launch_kernel(launch, call.kernel, blocks, static_cast<unsigned>(plan.threads), call.parameters, plan.shared_bytes);
}

template <class Device>
[[gnu::noinline]] void launch_attention(const Stage<Device>& stage, const AttentionLaunch& call) {
  AttentionPlan& plan = call.plan;
  const AttentionPlanner planner(stage, call.panel, false, plan);
  OwnerGrid& grid = plan.of_queries =
      planner.grid(Index{plan.queries} * plan.group, plan.first_panels, plan.all_panels);
  planner.split_keys(grid);
  planner.choose_threads();
  if (stage.reporting.note != nullptr && stage.reporting.say({describe_attention(plan)})) return;
  TableWriter table(call.layout, call.slots, stage.operands, stage.targets);
  planner.write_table(table);
  const Index partial_rows = grid.splits > 1 ? Index{grid.blocks} * plan.owning_warps * warp_rows : 0;
  const auto partial_bytes =
      static_cast<std::size_t>(partial_rows * call.panel.partial_pitch * call.panel.computed_bytes);
  const StorageRef partials = partial_bytes > workspace_bytes(0)
                                  ? allocate(current_queue(stage.device), partial_bytes, Purpose::tensor)
                                  : StorageRef();
  Launch launch(stage.device, stage.label);
  if (grid.splits > 1) {
    plan.partials = partials ? partials->data : launch.workspace().data;
    plan.tickets = launch.tickets();
  }
  launch_planned(stage, call, launch, table);
}

/// Launches the kernel that prepares the rows. `copy` is where it writes the gradient, if anywhere.
inline void prepare_attention(const Stage<Cuda>& stage, const void* kernel, const Operand& copy) {
  const AttentionProblem& problem = call_of(stage.tree).problem;
  const Operand* extras = stage.operands.end() - AttentionExtras::count;
  Operand operands[] = {extras[AttentionExtras::result], extras[AttentionExtras::gradient], copy,
                        stage.targets[AttentionTargets::of_bias]};
  const Divisor rows_of_bias(problem.queries() / stage.targets[AttentionTargets::of_bias].shape[row_axis]);
  PreparingParameters given{{},           problem.all_rows(), problem.keys,
                            rows_of_bias, problem.gradient,   extras[AttentionExtras::statistics].address()};
  TableWriter table(given.table, given.table.slots, {operands, PreparingParameters::count}, {});
  table.set_columns(last_axis, problem.value_width());
  table.add_loops(Loops(problem.shape, outer_axes), 0);
  table.choose_width(scratch_lanes, {}, {});
  Launch launch(stage.device, stage.label);
  const Index blocks = divide_up(given.rows * PreparingParameters::threads_in_row, block_threads);
  launch_kernel(launch, kernel, checked_blocks(blocks), block_threads, &given);
}

template <class Device>
[[gnu::noinline]] void launch_attention_gradients(const Stage<Device>& stage, const AttentionLaunch& call,
                                                  const void* preparing_kernel) {
  using Targets = AttentionTargets;
  const AttentionProblem& problem = call_of(stage.tree).problem;
  AttentionPlan& plan = call.plan;
  const AttentionPlanner planner(stage, call.panel, true, plan);
  const auto wants = [&](int target) { return stage.targets[target].in_memory(); };
  plan.of_queries =
      planner.grid(Index{plan.queries} * plan.group, 0, wants(Targets::of_queries) ? plan.first_panels : 0);
  plan.of_keys = planner.grid(plan.keys, wants(Targets::of_keys) ? 0 : plan.first_panels,
                              wants(Targets::of_values) ? plan.all_panels : plan.first_panels);
  planner.choose_threads();
  if (stage.reporting.note != nullptr) stage.reporting.say({"a launch for the rows, then ", describe_attention(plan)});

  Operand& gradient = stage.operands[stage.operands.count - AttentionExtras::count + AttentionExtras::gradient];
  const bool is_usable =
      !problem.gradient.is_uniform && problem.gradient.factor == 1 && gradient.element_size == call.panel.element_bytes;
  Evaluation<Device> evaluation(stage.device);
  Operand copy = is_usable ? no_operand() : evaluation.temporary(problem.shape, call.panel.element_bytes);
  evaluation.touch({&copy, 1}, Access::write);
  evaluation.touch({stage.operands.end() - AttentionExtras::count + AttentionExtras::statistics, 1}, Access::write);
  prepare_attention(stage, preparing_kernel, copy);
  if (!is_usable) gradient = copy;

  TableWriter table(call.layout, call.slots, stage.operands, stage.targets);
  planner.write_table(table);
  Launch launch(stage.device, stage.label);
  launch_planned(stage, call, launch, table);
}

template <class T, class Tree>
void run_attention(const Stage<Cuda>& stage) {
  AttentionParameters<Tree, Tree::slots + AttentionTargets::forward_count> given{
      {}, {}, *static_cast<const Tree*>(call_of(stage.tree).tree)};
  const auto* kernel = reinterpret_cast<const void*>(&attention_kernel<Bare<T>, Bare<Tree>>);
  launch_attention(stage, {kernel, &given, given.table, given.table.slots, given.plan, panel_shape<T>});
}

template <class T, class Tree, class Slope>
void run_attention_gradients(const Stage<Cuda>& stage) {
  using E = Bare<GradientPanel<T>>;
  AttentionParameters<Tree, Tree::slots + AttentionExtras::count + AttentionTargets::backward_count> given{
      {}, {}, *static_cast<const Tree*>(call_of(stage.tree).tree)};
  const auto* kernel = reinterpret_cast<const void*>(&attention_gradients_kernel<Bare<T>, Bare<Tree>, Bare<Slope>>);
  launch_attention_gradients(stage, {kernel, &given, given.table, given.table.slots, given.plan, panel_shape<E>},
                             reinterpret_cast<const void*>(&prepare_attention_kernel<E>));
}

}  // namespace cuda

template <>
struct AttentionKernels<Cuda> {
  static constexpr bool computes_queries = true;

  template <class T, class Tree>
  static void forward(const Stage<Cuda>& stage) {
    cuda::run_attention<T, Tree>(stage);
  }

  template <class T, class Tree, class Slope>
  static void backward(const Stage<Cuda>& stage) {
    cuda::run_attention_gradients<T, Tree, Slope>(stage);
  }
};

}  // namespace sinter::detail
