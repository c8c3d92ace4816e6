#pragma once

#include "sinter/cuda/fused/kernel.hpp"
#include "sinter/cuda/fused/one_row.hpp"
#include "sinter/cuda/fused/rule.hpp"

namespace sinter::detail::cuda {

/// The parts of FusedParameters that planning writes.
struct FusedParts {
  Layout* layout;
  Slot* slots;
  TileGrid* grid;
  ProductPlan* products;
};

/// Plans one stage of a launch, and returns the shared memory that it needs.
inline Index plan_fused(const Stage<Cuda>& stage, FusedParts parts) {
  const FusedProblem problem(stage);
  const FusionChoice& choice = stage.fusion->choice;
  Tiler tiler(problem, choice.held_levels, gpu_of(stage.device).architecture, *parts.grid, parts.products);
  // The targets, which the choice did not see, may keep the rows from merging.
  const ChoiceNotes notes = notes_of(choice);
  if (problem.rows != notes.rows || !tiler.lay_out(notes.tile)) tiler.best_tile();
  if (!tiler.fits()) fail<ShapeError>({"this product needs more blocks than one launch takes. Split it"});
  TableWriter table(*parts.layout, parts.slots, problem.operands(), stage.targets);
  problem.write(table, parts.slots);
  TileGrid& grid = *parts.grid;
  grid.column_tiles = Divisor(grid.column_tiles.value);
  grid.row_tiles = Divisor(grid.row_tiles.value);
  grid.blocks = static_cast<unsigned>(tiler.blocks());
  return tiler.shared_bytes();
}

[[gnu::cold]] inline std::string describe_fused(const Fusion<Cuda>& fusion, const TileGrid& grid, unsigned blocks) {
  bool has_stored = false;
  for (const ProductSlots& product : fusion.products) {
    has_stored |=
        product.level == fusion.choice.held_levels && (product.left.is_computed() || product.right.is_computed());
  }
  return text({"our kernel (", fusion.choice.reason, "), ", counted(blocks, "block"), ", tiles of ",
               grid.matrix_bits > 0 ? text({1 << grid.matrix_bits, " x "}) : "", 1 << grid.row_bits, " x ",
               grid.walk.block_columns, has_stored ? ", with operands from earlier stages" : "",
               fusion.riders.count == 0 ? "" : ", beside " + counted(fusion.riders.count, "more product")});
}

/// `parts` are those of the stage and then of each rider.
template <class Device>
[[gnu::noinline]] void launch_fused(const Stage<Device>& stage, const void* kernel, void* parameters,
                                    const FusedParts* parts) {
  const Fusion<Cuda>& fusion = *stage.fusion;
  TileGrid& grid = *parts[0].grid;
  Index shared_bytes = plan_fused(stage, parts[0]);
  unsigned blocks = grid.blocks;
  for (int i = 0; i < fusion.riders.count; ++i) {
    shared_bytes = larger(shared_bytes, plan_fused(*fusion.riders.stages[i], parts[i + 1]));
    blocks += parts[i + 1].grid->blocks;
  }
  if (stage.reporting.note != nullptr && stage.reporting.say({describe_fused(fusion, grid, blocks)})) return;

  const Index states = fusion.ending == Ending::per_column ? walk_width << grid.walk.thread_bits : 1;
  const auto partial_bytes = static_cast<std::size_t>(grid.sharing > 1 ? grid.blocks * states * largest_state : 0);
  const StorageRef partials = partial_bytes > workspace_bytes(0)
                                  ? allocate(current_queue(stage.device), partial_bytes, Purpose::tensor)
                                  : StorageRef();
  for (const Stage<Device>* rider : fusion.riders) {
    Evaluation<Device> beside(stage.device);
    beside.touch(rider->operands, Access::read);
    beside.touch(rider->targets, Access::write);
  }
  Launch launch(stage.device, stage.label);
  for (const Operand& operand : stage.operands) {
    if (operand.source == Source::gathered) parts[0].layout->fault = launch.index_fault();
  }
  if (grid.sharing > 1) {
    grid.partials = partials ? partials->data : launch.workspace().data;
    grid.tickets = launch.tickets();
  }
  // A kernel has 48 KiB unless it asks, of which the reducers take up to 7.
  constexpr Index unasked_bytes = 40 * 1024;
  if (shared_bytes > unasked_bytes) {
    const auto most = static_cast<int>(most_tile_bytes(launch.architecture()));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "cudaFuncSetAttribute");
  }
  launch_kernel(launch, kernel, blocks, block_threads, parameters, shared_bytes);
}

/// Launches the kernel for one row and returns true, or does nothing where that does not suit the stage.
template <class Device>
[[gnu::noinline]] bool try_one_row(const Stage<Device>& stage, const void* kernel, void* parameters, Layout& layout,
                                   Slot* slots, OneRowPlan& plan) {
  const Fusion<Cuda>& fusion = *stage.fusion;
  if (stage.shape.count() != stage.shape[last_axis] || fusion.choice.held_levels != fusion.levels()) return false;
  const FusedProblem problem(stage);
  if (!plan_one_row(problem, plan)) return false;
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({"our kernel (", fusion.choice.reason, "), ", counted(plan.blocks, "block"),
                           ", tiles of 1 x ", block_threads >> plan.lane_bits}))
    return true;

  TableWriter table(layout, slots, problem.operands(), stage.targets);
  problem.write(table, slots);
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  launch_kernel(launch, kernel, plan.blocks, block_threads, parameters, plan.shared_bytes);
  return true;
}

template <class Tree, class Outputs, Ending How, class Rider>
void run_fused(const Stage<Cuda>& stage) {
  constexpr int count = Tree::slots + Outputs::size;
  const auto* kernel = reinterpret_cast<const void*>(&fused_kernel<Bare<Tree>, Bare<Outputs>, How, Bare<Rider>>);
  const Tree& tree = *static_cast<const Tree*>(stage.tree);
  if constexpr (is_flat_tree<Tree> && (std::is_void_v<Rider> || is_plain_tree<Tree>)) {
    const auto* of_one_row = reinterpret_cast<const void*>(&one_row_kernel<Bare<Tree>, Bare<Outputs>>);
    OneRowParameters<Tree, count> given{{}, {}, tree};
    if (try_one_row(stage, of_one_row, &given, given.table, given.table.slots, given.plan)) return;
  }
  FusedParameters<Tree, count, Rider> given{{}, {}, {}, tree, {}};
  FusedParts parts[1 + Riders<Rider>::count] = {{&given.table, given.table.slots, given.grids, given.products}};
  if constexpr (!std::is_void_v<Rider>) {
    for (int i = 0; i < stage.fusion->riders.count; ++i) {
      auto& table = given.riders.tables[i];
      given.riders.trees[i] = *static_cast<const PlainTree<Rider, Rider>*>(stage.fusion->riders.stages[i]->tree);
      parts[i + 1] = {&table, table.slots, given.grids + i + 1, given.products + given.own_products + i};
    }
  }
  launch_fused(stage, kernel, &given, parts);
}

}  // namespace sinter::detail::cuda
