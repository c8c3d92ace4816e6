#pragma once

#include "sinter/cuda/lanes.hpp"

namespace sinter::detail::cuda {

/// Each block takes a tile: `1 << shift` threads along the columns, and the others down the rows.
struct Tiling {
  Divisor column_tiles;
  Index rows;
  int shift;
};

/// This thread's place and offsets in its block's tile. False where it has no element.
template <int Width, int Count>
SINTER_DEVICE_FN bool locate(const Table<Count>& table, const Tiling& tiling, Offsets<Count>& offsets, Place& place) {
  Index row = tiling.rows > 1 ? blockIdx.x : 0;
  const Index column_tile = tiling.rows > 1 ? tiling.column_tiles.split(row) : blockIdx.x;
  const int thread = static_cast<int>(threadIdx.x);
  row = row * (block_threads >> tiling.shift) + (thread >> tiling.shift);
  if (row >= tiling.rows) return false;
  if (tiling.rows > 1) offsets.advance(table, 0, table.loop_count, row);
  const Index first = ((column_tile * Width) << tiling.shift) + offsets.first_column(table);
  place = place_in<Width>(first, thread & ((1 << tiling.shift) - 1), tiling.shift, table.columns, table.is_wide);
  return place.count > 0;
}

/// Plans and launches a kernel that calls `locate`, with `width` elements for each thread.
[[gnu::noinline]] inline void launch_tiled(const Stage<Cuda>& stage, const void* kernel, void* parameters,
                                           Layout& layout, Slot* slots, Tiling& tiling, int width) {
  Loops loops(stage.shape, all_axes);
  if (stage.targets.count > 0) loops.follow(stage.targets[0]);
  loops.merge(stage.operands, stage.targets);
  const bool transposes = loops.pair_with_transposed(stage.operands) || loops.pair_with_transposed(stage.targets);
  TableWriter table(layout, slots, stage.operands, stage.targets);
  table.set_columns(loops);
  table.add_loops(loops, 1);
  const bool is_wide = table.choose_width(width, stage.operands, stage.targets);

  // To transpose, a warp takes so few columns that its rows fill the sectors of the operand that lies the other way.
  const Index vectors = divide_up(layout.columns, width);
  tiling.shift = log2_up(smaller(vectors, transposes ? smaller(16 / width, 8) : block_threads));
  tiling.rows = loops.turns(1);
  const auto tiles_with = [&](Index more) { return divide_up(layout.columns + more, Index{width} << tiling.shift); };
  const int skew = stage.targets.count > 0 ? table.skew_for(stage.targets[0], tiling.shift) : 0;
  // A skew makes rows longer, and is not worth many more blocks.
  if (8 * tiles_with(skew) > 9 * tiles_with(0)) layout.is_skewed = false;
  tiling.column_tiles = Divisor(tiles_with(layout.is_skewed ? skew : 0));
  const unsigned blocks =
      checked_blocks(tiling.column_tiles.value * divide_up(tiling.rows, block_threads >> tiling.shift));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ", width > 1 ? access_name(is_wide) : "an element a thread",
                           transposes ? ", tiled to transpose" : ""})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  launch_kernel(launch, kernel, blocks, block_threads, parameters);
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
  Offsets<Count> offsets;
  Place place;
  if (!locate<width>(parameters.table, parameters.tiling, offsets, place)) return;
  store_results<Outputs>(parameters.tree, Loader<width, Count>{parameters.table, offsets, place});
}

template <class Tree, class Outputs>
void launch_map(const Stage<Cuda>& stage) {
  MapParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
  launch_tiled(stage, reinterpret_cast<const void*>(&map_kernel<Tree, Outputs>), &parameters, parameters.table,
               parameters.table.slots, parameters.tiling, width_of<Tree, Outputs>);
}

template <class Word>
SINTER_DEVICE_FN void copy_element(const Table<2>& table, const Offsets<2>& offsets, Index column) {
  reinterpret_cast<Word*>(table.slots[1].data)[offsets.of[1] + column * table.slots[1].column_stride] =
      reinterpret_cast<const Word*>(table.slots[0].data)[offsets.of[0] + column * table.slots[0].column_stride];
}

/// One kernel for the copies that planning adds, whatever their elements.
template <class Unused = void>
__global__ void __launch_bounds__(block_threads)
    copy_kernel(const __grid_constant__ MapParameters<Positions, 2> parameters) {
  Offsets<2> offsets;
  Place place;
  if (!locate<1>(parameters.table, parameters.tiling, offsets, place)) return;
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

inline void launch_copy(Stage<Cuda> stage) {
  Operand from = stage.operands[0];
  Operand to = stage.targets[0];
  for (Operand a = from, b = to; pair_up(a) && pair_up(b);) from = a, to = b;
  stage.operands.first = &from;
  stage.targets.first = &to;
  stage.shape = to.shape;
  MapParameters<Positions, 2> parameters{};
  launch_tiled(stage, reinterpret_cast<const void*>(&copy_kernel<>), &parameters, parameters.table,
               parameters.table.slots, parameters.tiling, 1);
}

}  // namespace sinter::detail::cuda
