#pragma once

#include "sinter/cuda/indexing.hpp"

// Which elements of a map each block and thread takes.

namespace sinter::detail::cuda {

/// Each block takes a tile: `1 << shift` threads along the columns, and the others down the rows. A thread has one row,
/// unless operands are staged in shared memory. Where there are too few rows for that, a block takes several tiles.
struct Tiling {
  SINTER_DEVICE_FN bool is_staged() const { return pitch > 0; }

  SINTER_DEVICE_FN unsigned own_tile() const {
    return blockIdx.x << (block_bits - tile_bits) | threadIdx.x >> tile_bits;
  }
  SINTER_DEVICE_FN int thread_in_tile() const { return static_cast<int>(threadIdx.x) & ((1 << tile_bits) - 1); }

  Divisor column_tiles;
  Index rows;
  int shift;
  int tile_rows;
  /// `1 << tile_bits` threads share a tile.
  int tile_bits = block_bits;

  // Of staged tiles.
  /// Their rows are neighbours in one loop, which has `run` turns.
  Index run;
  Divisor row_tiles;
  /// The columns before its own that a tile holds, for skewed rows.
  int margin;
  /// From one column to the next in shared memory.
  int pitch;
};

struct Tile {
  Index first_row;
  Index end_row;
  Index first_column;
};

SINTER_DEVICE_FN Tile tile_of(const Tiling& tiling, Index number, int width) {
  Tile tile{0, tiling.rows, number};
  if (tiling.rows > 1) {
    tile.first_column = tiling.column_tiles.split(number);
    tile.first_row = number * tiling.tile_rows;
    if (width > 1 && tiling.is_staged()) {
      tile.first_row = tiling.row_tiles.split(number) * tiling.tile_rows;
      tile.first_row += number * tiling.run;
      tile.end_row = (number + 1) * tiling.run;
    }
  }
  tile.first_column = (tile.first_column * width) << tiling.shift;
  return tile;
}

/// The place and offsets of a thread in a tile. False where it has no element.
template <int Width, int Count>
SINTER_DEVICE_FN bool locate(const Table<Count>& table, const Tiling& tiling, const Tile& tile, int thread,
                             Offsets<Count>& offsets, Place& place) {
  const Index row = tile.first_row + (thread >> tiling.shift);
  if (row >= tile.end_row) return false;
  if (tiling.rows > 1) offsets.advance(table, 0, table.loop_count, row);
  const Index first = tile.first_column + offsets.first_column(table);
  place = place_in<Width>(first, thread & ((1 << tiling.shift) - 1), tiling.shift, table.columns, table.is_wide);
  return place.count > 0;
}

/// The same in a kernel whose threads take one element each.
template <int Count>
SINTER_DEVICE_FN bool locate(const Table<Count>& table, const Tiling& tiling, Offsets<Count>& offsets, Place& place) {
  return locate<1>(table, tiling, tile_of(tiling, tiling.own_tile(), 1), tiling.thread_in_tile(), offsets, place);
}

/// Cuts the columns into tiles, once `shift` is known. Returns the columns that a skew adds to a row.
inline int cut_columns(Tiling& tiling, OperandList targets, TableWriter& table, Layout& layout, int width,
                       int fewest_threads) {
  const auto tiles_with = [&](Index more) { return divide_up(layout.columns + more, Index{width} << tiling.shift); };
  const int skew = targets.count > 0 ? table.skew_for(targets[0], tiling.shift, fewest_threads) : 0;
  // A skew makes rows longer, and is not worth many more blocks.
  layout.is_skewed = skew > 0 && 8 * tiles_with(skew) <= 9 * tiles_with(0);
  tiling.column_tiles = Divisor(tiles_with(layout.is_skewed ? skew : 0));
  return layout.is_skewed ? skew : 0;
}

}  // namespace sinter::detail::cuda
