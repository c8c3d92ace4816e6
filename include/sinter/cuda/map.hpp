#pragma once

#include "sinter/cuda/map_inputs.hpp"

namespace sinter::detail::cuda {

/// To transpose, a warp takes at most this many elements of a row, in at most 8 threads. It is then so many rows high
/// that it fills the sectors of the operand that lies the other way.
inline constexpr int transposing_columns = 16;
inline constexpr int most_transposing_threads = 8;

/// Plans and launches a kernel that calls `locate`, with `width` elements for each thread. A kernel whose width is more
/// than 1 must be able to read transposed operands from shared memory.
template <class Device>
[[gnu::noinline]] void launch_tiled(const Stage<Device>& stage, const void* kernel, void* parameters, Layout& layout,
                                    Slot* slots, Tiling& tiling, int width) {
  Loops loops(stage.shape, all_axes);
  if (stage.targets.count > 0) loops.follow(stage.targets[0]);
  loops.merge(stage.operands, stage.targets);
  const bool transposes = loops.pair_with_transposed(stage.operands) || loops.pair_with_transposed(stage.targets);
  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(loops);
  table.add_loops(loops, 1);
  const bool is_wide = table.choose_width(width, stage.operands, stage.targets);

  tiling.rows = loops.turns(1);
  const bool may_stage = transposes && width > 1 && wants_staging(stage, loops, is_wide);
  const Index shared_bytes = may_stage ? plan_staging(tiling, stage, loops, table, layout, slots, width) : 0;
  if (shared_bytes == 0) {
    const Index vectors = divide_up(layout.columns, width);
    const Index most = transposes ? smaller(transposing_columns / width, most_transposing_threads) : block_threads;
    tiling.shift = log2_up(smaller(vectors, most));
    if (transposes) tiling.tile_bits = static_cast<int>(smaller(tiling.shift + log2_up(tiling.rows), block_bits));
    tiling.tile_rows = 1 << (tiling.tile_bits - tiling.shift);
    cut_columns(tiling, stage.targets, table, layout, width, warp_size);
  }
  const Index row_tiles =
      shared_bytes > 0 ? tiling.row_tiles.value * loops.turns(2) : divide_up(tiling.rows, tiling.tile_rows);
  const Index tiles = checked_blocks(tiling.column_tiles.value * row_tiles);
  const auto blocks = static_cast<unsigned>(divide_up(tiles, block_threads >> tiling.tile_bits));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ", width > 1 ? access_name(is_wide) : "an element a thread",
                           transposes ? ", tiled to transpose" : "", shared_bytes > 0 ? " in shared memory" : ""})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  launch_kernel(launch, kernel, blocks, block_threads, parameters, shared_bytes);
}

template <class Tree, int Count>
struct MapParameters {
  Table<Count> table;
  Tiling tiling;
  Tree tree;
};

template <class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads)
    map_kernel(const __grid_constant__ MapParameters<Tree, Count> parameters) {
  constexpr int width = width_of<Tree, Outputs>;
  const Table<Count>& table = parameters.table;
  const Tiling& tiling = parameters.tiling;
  if constexpr (element_sizes<Tree> != 0) {
    if (tiling.is_staged()) {
      stage_tile<element_sizes<Tree>>(table, table.slots, Tree::slots, tiling, width);
      __syncthreads();
    }
  }
  int thread = tiling.thread_in_tile();
#pragma unroll 1
  do {
    unsigned number = tiling.own_tile();
    asm volatile("" : "+r"(number), "+r"(thread));  // Most maps make one turn, so nothing is worth a register to keep.
    const Tile tile = tile_of(tiling, number, width);
    Offsets<Count> offsets;
    Place place;
    if (locate<width>(table, tiling, tile, thread, offsets, place)) {
      const int column = tiling.margin + static_cast<int>(place.column - tile.first_column);
      const Cell cell{column * tiling.pitch + (thread >> tiling.shift), place.pitch * tiling.pitch};
      store_results<Outputs>(parameters.tree,
                             MapLoader<Tree, width, Count>({table, offsets, place}, tiling.is_staged(), cell));
    }
    thread += block_threads;
  } while (element_sizes<Tree> != 0 && thread < tiling.tile_rows << tiling.shift);
}

template <class Word>
SINTER_DEVICE_FN void copy_element(const Table<2>& table, const Offsets<2>& offsets, Index column) {
  reinterpret_cast<Word*>(table.slots[1].data)[offsets.of[1] + column * table.slots[1].column_stride] =
      reinterpret_cast<const Word*>(table.slots[0].data)[offsets.of[0] + column * table.slots[0].column_stride];
}

/// One kernel for the copies that planning adds, whatever their elements. As a template it is compiled only where used.
template <class Device>
__global__ void __launch_bounds__(block_threads)
    copy_kernel(const __grid_constant__ MapParameters<Positions, 2> parameters) {
  Offsets<2> offsets;
  Place place;
  if (!locate(parameters.table, parameters.tiling, offsets, place)) return;
  switch (parameters.table.slots[0].element_size) {
    case 16: return copy_element<uint4>(parameters.table, offsets, place.column);
    case 8: return copy_element<std::uint64_t>(parameters.table, offsets, place.column);
    case 4: return copy_element<std::uint32_t>(parameters.table, offsets, place.column);
    case 2: return copy_element<std::uint16_t>(parameters.table, offsets, place.column);
    default: return copy_element<std::uint8_t>(parameters.table, offsets, place.column);
  }
}

/// Takes neighbours along the last axis as one element twice as wide, if they are packed and aligned for that.
inline bool pair_up(Operand& operand) {
  Index bits = operand.shape[last_axis] |
               static_cast<Index>(reinterpret_cast<std::uintptr_t>(operand.address())) / operand.element_size;
  for (int axis = 0; axis < last_axis; ++axis) bits |= operand.strides[axis];
  if (operand.strides[last_axis] != 1 || bits % 2 != 0 || operand.element_size == 16) return false;
  operand.base = operand.address();
  operand.origin = 0;
  operand.element_size *= 2;
  operand.shape[last_axis] /= 2;
  for (int axis = 0; axis < last_axis; ++axis) operand.strides[axis] /= 2;
  return true;
}

template <class Device>
void launch_copy(Stage<Device> stage) {
  Operand from = stage.operands[0];
  Operand to = stage.targets[0];
  for (Operand a = from, b = to; pair_up(a) && pair_up(b);) {
    from = a;
    to = b;
  }
  stage.operands.first = &from;
  stage.targets.first = &to;
  stage.shape = to.shape;
  MapParameters<Positions, 2> parameters{};
  launch_tiled(stage, reinterpret_cast<const void*>(&copy_kernel<Device>), &parameters, parameters.table,
               parameters.table.slots, parameters.tiling, 1);
}

}  // namespace sinter::detail::cuda
