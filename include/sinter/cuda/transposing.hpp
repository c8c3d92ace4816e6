#pragma once

#include "sinter/cuda/lanes.hpp"
#include "sinter/cuda/tiling.hpp"

// A map whose transposed operands or rows are not aligned first copies its block's tile of each transposed operand into
// shared memory, reading in long runs down the columns. It then walks the rows, like any other map.

namespace sinter::detail::cuda {

inline constexpr int most_tile_rows = 3 * warp_size;

/// A tile holds one column after another.
template <class T>
SINTER_DEVICE_FN T* staged(const Slot& slot) {
  extern __shared__ uint4 staging_room[];
  return reinterpret_cast<T*>(staging_room + slot.staged_at);
}

/// Each warp copies every eighth column, of `columns` that are `stride` apart.
template <class Word>
SINTER_DEVICE_FN void stage_columns(const Word* from, Index stride, int columns, int rows, Word* to, int pitch) {
  constexpr int warps = block_threads / warp_size;
  constexpr int runs = most_tile_rows / warp_size;
  const int cycle = (rows + warp_size - 1) & -warp_size;
#pragma unroll 1
  for (int column = static_cast<int>(threadIdx.x) / warp_size; column < columns; column += warps) {
    const Word* top = from + column * stride;
    __builtin_assume(__isGlobal(top));
    // From the first sector boundary on, and the rows before that last.
    const auto ahead = static_cast<int>(-reinterpret_cast<std::uintptr_t>(top) % sector_bytes / sizeof(Word));
    const auto row_in = [&](int run) {
      const int row = ahead + run * warp_size + static_cast<int>(threadIdx.x % warp_size);
      return run * warp_size >= cycle ? rows : row < cycle ? row : row - cycle;
    };
    Word words[runs] = {};
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      if (row_in(run) < rows) words[run] = top[row_in(run)];
    }
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      if (row_in(run) < rows) to[column * pitch + row_in(run)] = words[run];
    }
  }
}

/// Copies this block's tile of every staged slot. Sizes are those of their elements, or-ed together.
template <int Sizes>
SINTER_DEVICE_FN void stage_tile(const Layout& layout, const Slot* slots, int count, const Tiling& tiling, int width) {
  const Tile tile = tile_of(tiling, blockIdx.x, width);
  const int margin = tile.first_column > 0 ? tiling.margin : 0;
  const Index first = tile.first_column - margin;
  const int columns = at_most(layout.columns - first, margin + (width << tiling.shift));
  const int rows = at_most(tile.end_row - tile.first_row, tiling.tile_rows);
#pragma unroll 1
  for (const Slot* slot = slots; slot != slots + count; ++slot) {
    if (!slot->is_staged) continue;
    const Index offset = first * slot->column_stride + offset_of_row(layout, *slot, tile.first_row);
    const auto stage_as = [&]<int Size>(Ints<Size>) {
      if constexpr ((Sizes & Size) != 0) {
        using Word = typename WordOf<Size>::type;
        if (Sizes != Size && slot->element_size != Size) return;
        stage_columns(reinterpret_cast<const Word*>(slot->data) + offset, slot->column_stride, columns, rows,
                      staged<Word>(*slot) + (tiling.margin - margin) * tiling.pitch, tiling.pitch);
      }
    };
    stage_as(Ints<1>{}), stage_as(Ints<2>{}), stage_as(Ints<4>{}), stage_as(Ints<8>{});
  }
}

/// Whether a slot has its unit stride down the rows, and not along the columns.
inline bool is_transposed(const Operand& operand, const Loops& loops) {
  return operand.in_memory() && magnitude(loops.stride(operand, 0)) > 1 && loops.stride(operand, 1) == 1;
}

/// Whether staging pays: warps of 4 x 8 would split sectors, tiles would be well filled, and all that is transposed
/// can be staged.
inline bool wants_staging(const Stage<Cuda>& stage, const Loops& loops, bool is_wide) {
  if (loops.extent(0) < warp_size || loops.extent(1) < warp_size) return false;
  for (const Operand& target : stage.targets) {
    if (is_transposed(target, loops)) return false;
  }
  bool splits_sectors = !is_wide;
  for (int slot = 0; slot < stage.operands.count; ++slot) {
    const Operand& operand = stage.operands[slot];
    if (!is_transposed(operand, loops)) continue;
    const bool holds_indices = slot + 1 < stage.operands.count && stage.operands[slot + 1].source == Source::gathered;
    if (holds_indices || operand.source == Source::gathered) return false;
    auto bits = static_cast<Index>(reinterpret_cast<std::uintptr_t>(operand.address()));
    for (int loop = 0; loop < loops.count; ++loop)
      bits |= loop == 1 ? 0 : loops.stride(operand, loop) * operand.element_size;
    splits_sectors = splits_sectors || bits % sector_bytes != 0;
  }
  return splits_sectors;
}

/// The shared memory that tiles of `cells` elements take. With `slots`, also marks those that are staged.
inline Index place_tiles(OperandList operands, const Loops& loops, Index cells, Slot* slots = nullptr) {
  Index used = 0;
  for (int slot = 0; slot < operands.count; ++slot) {
    if (!is_transposed(operands[slot], loops)) continue;
    if (slots != nullptr) {
      slots[slot].is_staged = true;
      slots[slot].staged_at = static_cast<int>(used);
    }
    used += divide_up(cells * operands[slot].element_size, sizeof(uint4));
  }
  return used * Index{sizeof(uint4)};
}

/// Plans tiles that are staged, and returns their shared memory; or 0, where they do not fit.
inline Index plan_staging(Tiling& tiling, const Stage<Cuda>& stage, const Loops& loops, TableWriter& table,
                          Layout& layout, Slot* slots, int width) {
  // Of a block's 48 KiB, so that several fit a multiprocessor.
  constexpr Index most_bytes = 32 * 1024;
  tiling.shift = log2_up(larger(64 / width, 16));
  const int margin = cut_columns(tiling, stage.targets, table, layout, width, 1);
  const Index columns = (width << tiling.shift) + margin;
  const Index run = loops.extent(1);
  // Spreads the cells that a warp reads at once over the banks.
  const int padding = layout.is_wide ? 1 : warp_size >> tiling.shift;
  // Long runs split fewer sectors, so tiles are as high as leaves enough blocks.
  for (int rows = most_tile_rows; rows > 0; rows -= warp_size) {
    const Index blocks = tiling.column_tiles.value * divide_up(run, rows) * loops.turns(2);
    if (rows > warp_size && (blocks < enough_blocks || rows - warp_size >= run)) continue;
    if (place_tiles(stage.operands, loops, columns * (rows + padding)) > most_bytes) continue;
    tiling.tile_rows = rows;
    tiling.run = run;
    tiling.row_tiles = Divisor(divide_up(run, rows));
    tiling.margin = margin;
    tiling.pitch = rows + padding;
    return place_tiles(stage.operands, loops, columns * (rows + padding), slots);
  }
  return 0;
}

}  // namespace sinter::detail::cuda
