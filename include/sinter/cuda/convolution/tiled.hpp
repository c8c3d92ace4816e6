#pragma once

// A convolution as an implicit GEMM. In each turn a block gathers a panel of both operands into shared memory, while
// it multiplies the panels of the turn before. Pairs of warps each take a slice of the turn's depth, so that a small
// tile still gives every thread a patch of 8 x 8 sums.

#include "sinter/cuda/collective.hpp"
#include "sinter/cuda/convolution/panels.hpp"
#include "sinter/cuda/fused/multiply.hpp"

namespace sinter::detail::cuda {

/// Where a block's tile begins.
struct WindowCorner {
  SINTER_DEVICE_FN WindowCorner(const WindowPlan& plan, Index tile) : group(tile) {
    row = plan.row_tiles.split(group) * window_tile;
    column = plan.column_tiles.split(group) * window_tile;
  }

  Index group, row, column;
};

/// One thread's sums: four squares of 4 x 4, from a warp's 32 rows and all columns.
template <class C>
class WindowPatch {
  using Tile = WindowTile<C>;
  static constexpr int side = 4, squares = 4, warp_rows = window_tile / 2;
  static constexpr int slices = block_threads / warp_size / 2;
  static constexpr int slice_depth = Tile::turn_depth / slices;

 public:
  /// Whether this warp has anything to add, in a tile of these rows and a turn of this depth.
  SINTER_DEVICE_FN static bool has_work(int rows, int depth) {
    return first_row() / warp_rows * warp_rows < rows && slice() * slice_depth < depth;
  }

  SINTER_DEVICE_FN void add_turn(const typename Tile::Panels& panels) {
    const C* plain = &panels.plain[slice() * slice_depth][first_row()];
    const C* windowed = &panels.windowed[slice() * slice_depth][first_column()];
#pragma unroll
    for (int depth = 0; depth < slice_depth; ++depth, plain += Tile::pitch, windowed += Tile::pitch) {
#pragma unroll
      for (int square = 0; square < squares; ++square) {
        const Lanes<C, side> left = load_vector<C, side>(plain + row_of(square));
        const Lanes<C, side> right = load_vector<C, side>(windowed + column_of(square));
#pragma unroll
        for (int i = 0; i < side * side; ++i)
          sums_[square][i / side].elements[i % side] += left[i / side] * right[i % side];
      }
    }
  }

  /// Adds up the slices in the tile's sums. In each round, every slice has another square to itself.
  SINTER_DEVICE_FN void add_slices(Tile& tile) {
    static_assert(squares == slices);
#pragma unroll 1
    for (int round = 0; round < slices; ++round) {
      // Given the square's number, nvcc would index the sums by it, and so move them out of the registers.
      const int own_bit = in_register(1 << (slice() + round) % squares);
#pragma unroll
      for (int square = 0; square < squares; ++square) {
        if ((own_bit & 1 << square) != 0) add_square(tile, square, round == 0);
      }
      __syncthreads();
    }
  }

 private:
  SINTER_DEVICE_FN static int slice() { return static_cast<int>(threadIdx.x / warp_size % slices); }
  // Lanes go in Z order, so that pairs of them read the same vector of each panel, which halves the passes of a load.
  SINTER_DEVICE_FN static int first_row() {
    const unsigned thread = threadIdx.x;
    return static_cast<int>((thread / 2 % 2 + thread / 16 % 2 * 2) * side + thread / (slices * warp_size) * warp_rows);
  }
  SINTER_DEVICE_FN static int first_column() {
    return static_cast<int>(threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2) * side;
  }
  SINTER_DEVICE_FN static int row_of(int square) { return square / 2 * (warp_rows / 2); }
  SINTER_DEVICE_FN static int column_of(int square) { return square % 2 * (window_tile / 2); }

  SINTER_DEVICE_FN void add_square(Tile& tile, int square, bool is_first) {
    C* first = &tile.sums[first_row() + row_of(square)][first_column() + column_of(square)];
    if (!is_first) {
#pragma unroll
      for (int row = 0; row < side; ++row) {
        const Lanes<C, side> before = load_vector<C, side>(first + row * Tile::pitch);
#pragma unroll
        for (int column = 0; column < side; ++column) sums_[square][row].elements[column] += before[column];
      }
    }
#pragma unroll
    for (int row = 0; row < side; ++row) store_on_tile(first + row * Tile::pitch, sums_[square][row]);
  }

  Vector<C, side> sums_[squares][side] = {};
};

/// Leaves the sums of a block's piece of the depth in its tile.
template <class T, class C = Computed<T>>
SINTER_DEVICE_FN void sum_window_tile(const WindowPlan& plan, WindowTile<C>& tile) {
  constexpr int turn_depth = WindowTile<C>::turn_depth;
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < window_tile) {
    const WindowShare share(plan);
    const WindowCorner corner(plan, share.tile);
    const bool is_real = corner.column + thread < plan.columns.value;
    tile.columns[thread] = share.part_of(plan, WindowColumn(plan, is_real ? corner.column + thread : 0));
    tile.columns[thread].offset += corner.group * plan.windowed_group_stride;
    if (thread == 0) {
      tile.share = share;
      tile.plain = share.plain(plan, corner.group, corner.row);
      tile.rows = at_most(plan.rows.value - corner.row, window_tile);
    }
  }
  __syncthreads();

  const auto depths = static_cast<int>(tile.share.depths);
  WindowPatch<C> patch;
#pragma unroll 1
  for (int first = 0; first < depths + turn_depth; first += turn_depth) {
    unsigned loading_thread = threadIdx.x;
    asm volatile("" : "+r"(loading_thread));  // Addresses that were kept from turn to turn would spill.
    PanelLoads<T> loads(loading_thread);
    const int buffer = (first & turn_depth) != 0 ? 1 : 0;
    const int entry = first & (DepthTable::size - 1);
    if (first < depths) {
      if (entry == 0) {
        tile.share.locate_depths(plan, first, tile.depths);
        __syncthreads();
      }
      loads.load(plan, tile, entry, depths - first);
    }
    if (first > 0 && patch.has_work(tile.rows, depths - first + turn_depth)) patch.add_turn(tile.turns[1 - buffer]);
    if (first < depths) loads.store(plan, tile.turns[buffer]);
    __syncthreads();
  }
  patch.add_slices(tile);
}

/// Whether this block is the last of those that share its tile. That one adds up their sums, in the order of the depth.
template <class C>
SINTER_DEVICE_FN bool merge_window_tiles(const WindowPlan& plan, WindowTile<C>& tile) {
  constexpr int width = vector_bytes / sizeof(C);
  constexpr int vectors_in_row = window_tile / width;
  constexpr int vectors = window_tile * vectors_in_row;
  constexpr int own_vectors = vectors / block_threads;
  using Sums = Vector<C, width>;
  const auto on_tile = [&](int i) {
    const int vector = static_cast<int>(threadIdx.x) + i * block_threads;
    return &tile.sums[vector / vectors_in_row][vector % vectors_in_row * width];
  };
  const auto pieces = static_cast<unsigned>(plan.pieces.value);
  Sums* const partials = static_cast<Sums*>(plan.partials) + threadIdx.x;
#pragma unroll
  for (int i = 0; i < own_vectors; ++i)
    partials[blockIdx.x * vectors + i * block_threads] = *reinterpret_cast<const Sums*>(on_tile(i));
  if (!is_last_block(plan.tickets + tile.share.ticket, pieces)) return false;

  Sums sums[own_vectors] = {};
  const Sums* partial = partials + tile.share.ticket * pieces * vectors;
#pragma unroll 2
  for (unsigned piece = 0; piece < pieces; ++piece, partial += vectors) {
#pragma unroll
    for (int i = 0; i < own_vectors; ++i) add_partial(sums[i], partial + i * block_threads);
  }
#pragma unroll
  for (int i = 0; i < own_vectors; ++i) store_on_tile(on_tile(i), sums[i]);
  __syncthreads();
  return true;
}

/// The sums of a patch in double leave registers for only one block on a multiprocessor.
template <class T, class Tree, class Outputs, int Count = Tree::slots + Outputs::size>
__global__ void __launch_bounds__(block_threads, sizeof(T) < sizeof(double) ? 2 : 1)
    tiled_convolution_kernel(const __grid_constant__ WindowParameters<Tree, Count> given) {
  using C = Computed<T>;
  __shared__ WindowTile<C> tile;
  const WindowPlan& plan = given.plan;
  sum_window_tile<T>(plan, tile);
  if (plan.pieces.value > 1 && !merge_window_tiles(plan, tile)) return;

  const WindowCorner corner(plan, tile.share.tile);
  const int column = static_cast<int>(threadIdx.x % window_tile);
  Offsets<Count> offsets;
  if (corner.column + column >= plan.columns.value) return;
  if (!tile.share.locate_column(plan, given.table, WindowColumn(plan, corner.column + column), offsets)) return;
  const Index first_row = corner.group * plan.rows.value + corner.row;
  const int rows = tile.rows;
#pragma unroll 1
  for (int row = static_cast<int>(threadIdx.x / window_tile) * epilogue_rows; row < rows;
       row += block_threads / window_tile * epilogue_rows) {
    Lanes<C, epilogue_rows> sums;
#pragma unroll
    for (int lane = 0; lane < epilogue_rows; ++lane) sums.values[lane] = tile.sums[row + lane][column];
    finish_rows<Outputs>(given, offsets, first_row + row, first_row + rows, sums);
  }
}

}  // namespace sinter::detail::cuda
