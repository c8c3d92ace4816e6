#pragma once

// The sums of a fused product. Each thread loads its operands straight into registers, in either orientation, and the
// first cache serves what its neighbours load too. So the loop has no barrier, and a few rows read the weights once.
// Where a tile has fewer patches than the block has threads, they share the depth.

#include "sinter/cuda/fused/plan.hpp"
#include "sinter/cuda/fused/quantized.hpp"
#include "sinter/cuda/lanes.hpp"
#include "sinter/ops/elementwise.hpp"

namespace sinter::detail::cuda {

/// Keeps a value in a register. To save one, nvcc would compute it again in every turn of a loop.
SINTER_DEVICE_FN int in_register(int value) {
  asm("" : "+r"(value));
  return value;
}
SINTER_DEVICE_FN Index in_register(Index value) {
  asm("" : "+l"(value));
  return value;
}

/// A weight that is stored as From, as a factor of a product of type To.
template <class To, class From>
SINTER_DEVICE_FN Computed<To> cast_weight(Computed<From> weight) {
  if constexpr (std::same_as<From, To>) {
    return weight;
  } else {
    return Cast<To>{}(weight);
  }
}

/// One thread's lines of an operand, and what it needs of them for one turn, as that lies in memory. Beyond the depth
/// it is 0. Beyond the lines it is anything, as those sums are never read.
template <class T, int Lines, int Depth>
class Strip {
 public:
  /// Only then may its vectors go across the lines.
  static constexpr bool is_square = Lines == Depth;

  /// The lines are `1 << spacing_bits` apart, and the turns `step` of the depth.
  SINTER_DEVICE_FN Strip(const Factor& factor, const T* first, int lines, int spacing_bits, int step)
      : depth_stride_(factor.depth_stride), turn_bytes_(in_register(step * factor.depth_stride * Index{sizeof(T)})) {
    const bool is_across = is_square && factor.is_across && lines >= Lines;
    const bool is_along = factor.is_wide && !factor.is_across;
    vectors_in_turn_ = in_register(is_across ? (factor.is_wide ? across : 0) : is_along ? lines : 0);
    const Index apart = vectors_in_turn_ == across ? factor.depth_stride : factor.line_stride * (1 << spacing_bits);
#pragma unroll
    for (int i = 0; i < Lines; ++i) {
      next_[i] = reinterpret_cast<const char*>(first);
      first += i + 1 < lines ? apart : 0;
    }
  }

  SINTER_DEVICE_FN bool is_across() const { return is_square && vectors_in_turn_ == across; }

  /// `depth` is what is left from here.
  SINTER_DEVICE_FN void load_turn(int depth) {
    if (depth >= Depth && vectors_in_turn_ >= Lines) {
#pragma unroll
      for (int i = 0; i < Lines; ++i) vectors_[i] = Packed::from(reinterpret_cast<const T*>(next_[i]));
    } else if (is_across() || (depth >= Depth && vectors_in_turn_ > 0)) {
      load_vectors(is_across() ? depth : vectors_in_turn_);
    } else {
      load_scalars(depth);
    }
#pragma unroll
    for (const char*& next : next_) next += turn_bytes_;
  }

  template <bool IsAcross>
  SINTER_DEVICE_FN Computed<T> at(int line, int depth) const {
    return IsAcross ? vectors_[depth][line] : vectors_[line][depth];
  }

  /// An element as a factor of a product of type To.
  template <class To, bool IsAcross>
  SINTER_DEVICE_FN Computed<To> factor(int line, int depth) const {
    return cast_weight<To, T>(at<IsAcross>(line, depth));
  }

 private:
  using Packed = PackedVector<T, Depth>;

  /// In place of a number of lines: the vectors go across the lines.
  static constexpr int across = INT32_MAX;

  SINTER_DEVICE_FN void load_vectors(int count) {
#pragma unroll
    for (int i = 0; i < Lines; ++i) {
      vectors_[i] = {};
      if (i == 0 || i < count) vectors_[i] = Packed::from(reinterpret_cast<const T*>(next_[i]));
    }
  }

  SINTER_DEVICE_FN void load_scalars(int depth) {
    Vector<T, Depth> loaded[Lines] = {};
#pragma unroll
    for (int lane = 0; lane < Depth; ++lane) {
      if (lane > 0 && lane >= depth) break;
#pragma unroll
      for (int i = 0; i < Lines; ++i)
        loaded[i].elements[lane] = reinterpret_cast<const typename Packed::Element*>(next_[i])[lane * depth_stride_];
    }
    memcpy(vectors_, loaded, sizeof loaded);
  }

  /// Where each vector of the next turn begins. Those past the last line repeat it.
  const char* next_[Lines];
  Index depth_stride_;
  Index turn_bytes_;
  /// 0 where elements are loaded one by one.
  int vectors_in_turn_;
  Packed vectors_[Lines];
};

/// Adds one turn to a patch. Each orientation has code of its own, which finds its factors in fixed registers.
template <bool LeftIsAcross, bool RightIsAcross, class T, class Right, int Width>
SINTER_DEVICE_FN void add_turn(Vector<Computed<T>, Width> (&sums)[patch_rows], const Strip<T, patch_rows, Width>& left,
                               const Right& right) {
#pragma unroll
  for (int i = 0; i < Width * Width; ++i) {
    const int depth = i / Width;
    const int column = i % Width;
    const Computed<T> factor = right.template factor<T, RightIsAcross>(column, depth);
#pragma unroll
    for (int row = 0; row < patch_rows; ++row)
      sums[row].elements[column] += left.template at<LeftIsAcross>(row, depth) * factor;
  }
}

template <bool LeftIsAcross, class Sums, class Left, class Right>
SINTER_DEVICE_FN void add_turn_either_way(Sums& sums, const Left& left, const Right& right) {
  if (right.is_across()) {
    add_turn<LeftIsAcross, true>(sums, left, right);
  } else {
    add_turn<LeftIsAcross, false>(sums, left, right);
  }
}

/// Adds up the patches of `1 << bits` neighbouring threads.
template <class C, int Width>
SINTER_DEVICE_FN void add_neighbours(Vector<C, Width> (&sums)[patch_rows], int bits, bool has_one_row) {
#pragma unroll 1
  for (int distance = 1; distance < 1 << bits; distance *= 2) {
#pragma unroll
    for (int row = 0; row < patch_rows; ++row) {
      if (row == 1 && has_one_row) break;
#pragma unroll
      for (C& sum : sums[row].elements) sum += __shfl_xor_sync(~0U, sum, distance);
    }
  }
}

template <class C>
SINTER_DEVICE_FN void add_slices(C* result, int size, int slices) {
  constexpr int most_slices = block_threads / warp_size;
  using Sums = Vector<C, walk_width>;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x) * walk_width; first < size; first += block_threads * walk_width) {
    Sums sums = *reinterpret_cast<const Sums*>(result + first);
#pragma unroll
    for (int slice = 1; slice < most_slices; ++slice) {
      Sums more{};
      if (slice < slices) more = *reinterpret_cast<const Sums*>(result + slice * size + first);
#pragma unroll
      for (int lane = 0; lane < walk_width; ++lane) sums.elements[lane] += more.elements[lane];
    }
    *reinterpret_cast<Sums*>(result + first) = sums;
  }
}

/// What an operand that is neither held nor in memory reads.
template <class T>
__device__ const T unit_element = 1;

/// An element of the tile's matrix `matrix`, which is at `offset` in memory. `first_line` is that of the tile.
template <class T>
SINTER_DEVICE_FN const T* element_of(const Factor& factor, Index offset, int matrix, Index first_line, int line,
                                     int depth) {
  const T* first = static_cast<const T*>(factor.data) + offset + first_line * factor.line_stride;
  if constexpr (std::is_floating_point_v<T>) {
    if (factor.data == nullptr) first = &unit_element<T>;
  }
  if (factor.is_held) first = tile_memory<T>(factor.held_at) + (matrix << factor.walk.line_bits) * factor.pitch;
  return first + line * factor.line_stride + depth * factor.depth_stride;
}

/// A thread's place in a product, as ProductPlan deals it out.
struct Patch {
  SINTER_DEVICE_FN Patch(const TileGrid& grid, const ProductPlan& plan, int width) {
    slice = static_cast<int>(threadIdx.x);
    const auto take = [this](int bits) {
      const int field = slice & ((1 << bits) - 1);
      slice >>= bits;
      return field;
    };
    const int patch_bits = grid.row_bits > patch_row_bits ? grid.row_bits - patch_row_bits : 0;
    lane = take(plan.depth_bits);
    const int low_column = take(plan.low_column_bits);
    // Neighbouring threads take neighbouring rows, which spreads them over the banks, unless a vector holds a patch's
    // rows.
    row = take(patch_bits) << (plan.left.is_across ? patch_row_bits : 0);
    spacing_bits = plan.left.is_across ? 0 : patch_bits;
    matrix = take(grid.matrix_bits);
    column = (low_column + (take(plan.high_column_bits) << plan.low_column_bits)) * width;
    depth = (lane + (slice << plan.depth_bits)) * width;
  }

  int matrix;
  /// Its first row in the tile, from which the others are `1 << spacing_bits` apart.
  int row;
  int spacing_bits;
  int column;
  /// Where it starts in the depth: by its lane among those that shuffles add up, and by its slice.
  int depth;
  int lane;
  int slice;
};

/// Adds all of a thread's turns to its patch. `depth` is what is left from its first, and the turns are `step` apart.
template <class Sums, class Left, class Right>
SINTER_DEVICE_FN void add_turns(Sums& sums, Left& left, Right& right, int depth, int step) {
#pragma unroll 1
  for (; depth > 0; depth -= step) {
    right.load_turn(depth);
    left.load_turn(depth);
    if (Left::is_square && left.is_across()) {
      add_turn_either_way<Left::is_square>(sums, left, right);
    } else {
      add_turn_either_way<false>(sums, left, right);
    }
  }
}

/// One thread's sums, which it leaves in its slice of the result.
template <class T, class Right>
SINTER_DEVICE_FN void multiply_patch(const Layout& layout, const Slot* slots, const TileGrid& grid,
                                     const ProductPlan& plan, const Corner& corner) {
  constexpr int width = patch_width(sizeof(Right));
  using Sums = Vector<Computed<T>, width>;
  const Patch patch(grid, plan, width);
  Index left_offset = 0;
  Index right_offset = 0;
  if (grid.matrices > 1) {
    Index turn = corner.matrix + patch.matrix;
#pragma unroll 1
    for (int inner = row_loop + 2; inner <= layout.loop_count; ++inner) {
      const int loop = inner < layout.loop_count ? inner : row_loop + 1;
      const Index turns = inner < layout.loop_count ? layout.extents[loop].split(turn) : turn;
      left_offset += turns * slots[plan.left.slot].strides[loop];
      right_offset += turns * slots[plan.right.slot].strides[loop];
    }
  }
  const Index first_column = plan.has_whole_rows ? 0 : corner.column;
  const int rows = (at_most(grid.rows - corner.row, 1 << grid.row_bits) - patch.row + (1 << patch.spacing_bits) - 1) >>
                   patch.spacing_bits;
  const int columns = at_most(plan.columns - first_column - patch.column, width);
  const int step = in_register((plan.slices << plan.depth_bits) * width);
  const T* const factors = element_of<T>(plan.left, left_offset, patch.matrix, corner.row, patch.row, patch.depth);
  const Right* const weights =
      element_of<Right>(plan.right, right_offset, patch.matrix, first_column, patch.column, patch.depth);
  Strip<T, patch_rows, width> left(plan.left, factors, rows, patch.spacing_bits, step);

  Sums sums[patch_rows] = {};
  const bool is_real =
      patch.slice < plan.slices && corner.matrix + patch.matrix < grid.matrices && rows > 0 && columns > 0;
  const int depth = is_real ? plan.depth - patch.depth : 0;
  if constexpr (!std::same_as<Right, QuantizedValue>) {
    Strip<Right, width, width> right(plan.right, weights, columns, 0, step);
    add_turns(sums, left, right, depth, step);
  } else if (plan.right.is_wide && plan.right.is_across) {
    QuantizedStrip<Computed<T>, width, true> right(plan, weights, columns, step);
    add_turns(sums, left, right, depth, step);
  } else if (plan.right.is_wide) {
    QuantizedStrip<Computed<T>, width, false> right(plan, weights, columns, step);
    add_turns(sums, left, right, depth, step);
  } else {
    const Index rows_apart = plan.left.line_stride * (1 << patch.spacing_bits);
    add_quantized_scalars<T>(sums, plan, {factors, rows, rows_apart}, weights, columns, depth, step);
  }

  add_neighbours(sums, plan.depth_bits, grid.row_bits == 0);

  if (patch.lane != 0 || patch.slice >= plan.slices) return;
  auto* first = tile_memory<Computed<T>>(plan.result_at) + patch.slice * plan.slice_size +
                ((patch.matrix << grid.row_bits) + patch.row) * plan.pitch + patch.column;
  const int rows_apart = plan.pitch << patch.spacing_bits;
  store_on_tile(first, sums[0]);
  if (grid.row_bits == 0) return;
  store_on_tile(first + rows_apart, sums[1]);
  if (grid.row_bits == 1) return;
#pragma unroll
  for (int row = 2; row < patch_rows; ++row) store_on_tile(first + row * rows_apart, sums[row]);
}

/// Leaves a block's part of a product in shared memory. Every thread of the block calls it.
template <class T, class Right>
SINTER_DEVICE_FN void multiply_on_tile(const Layout& layout, const Slot* slots, const TileGrid& grid,
                                       const ProductPlan& plan, const Corner& corner) {
  if (static_cast<int>(threadIdx.x) < plan.busy_threads) multiply_patch<T, Right>(layout, slots, grid, plan, corner);
  __syncthreads();
  if (plan.slices == 1) return;
  add_slices(tile_memory<Computed<T>>(plan.result_at), plan.slice_size, plan.slices);
  __syncthreads();
}

}  // namespace sinter::detail::cuda
