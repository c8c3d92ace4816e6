#pragma once

// What the kernel of a fused product is told. A block computes one tile of the result: some rows and columns of some
// matrices. It leaves each product's part of that tile in shared memory, where the trees around the product read it.

#include "sinter/cuda/indexing.hpp"

namespace sinter::detail::cuda {

/// A thread sums a patch of a product in its registers: this many rows, by `patch_width` columns.
inline constexpr int patch_row_bits = 2;
inline constexpr int patch_rows = 1 << patch_row_bits;

/// The columns of a patch, and the depth that one turn adds to it: 16 bytes of the right operand, unless that is few.
__host__ __device__ constexpr int patch_width(int right_element_size) { return right_element_size < 4 ? 8 : 4; }

/// The neighbouring columns that a thread takes where it evaluates a tree.
inline constexpr int walk_bits = 2;
inline constexpr int walk_width = 1 << walk_bits;

// In the table, the first loop goes along the rows, and those after it through the matrices. A slot under a right
// operand has no stride along the rows, and keeps that of its own lines in the last place.
inline constexpr int row_loop = 0;
inline constexpr int right_line_loop = max_rank - 1;

/// Which part of an axis a block takes: all of it, or that of its tile's rows or columns.
enum class Portion : std::uint8_t { whole, tile_rows, tile_columns };

/// How the threads of a block share the elements of one tree: along the columns of a line, then down the lines.
struct Walk {
  Index lines;
  Index columns;
  /// A block takes up to `1 << line_bits` lines of each of its matrices, and up to `block_columns` columns.
  int line_bits;
  int block_columns;
  /// `1 << thread_bits` threads share a line.
  int thread_bits;
  int line_loop;
  Portion of_lines;
  Portion of_columns;
};

/// How a product reads an operand, whose lines are the left one's rows or the right one's columns.
struct Factor {
  /// Null for one that is held, or whose elements are all 1.
  const void* data;
  /// The slot that has its strides from one matrix to the next.
  int slot;
  Index line_stride;
  Index depth_stride;
  /// Its vectors go across neighbouring lines, instead of along the depth.
  bool is_across;
  /// They are packed and aligned.
  bool is_wide;
  bool is_held;

  // Where it is held.
  /// In units of 16 bytes of shared memory.
  int held_at;
  int pitch;
  Walk walk;
};

/// GroupScales, as a kernel divides by the group.
struct ScaleTable {
  const std::int8_t* origin;
  const void* scales;
  Divisor group;
  /// How many scales lie between those of neighbouring vectors, where the weights are read in vectors.
  Index apart;
};

struct ProductPlan {
  Factor left;
  Factor right;
  /// Of a right operand that is quantised.
  ScaleTable scales;
  Index columns;
  int depth;
  /// A block computes whole rows of it, instead of its tile's columns.
  bool has_whole_rows;
  /// False where an earlier product has left the same result, or nothing reads it.
  bool runs;

  // From its lowest bit, a thread's number says: where it starts in the depth, its patch's column, row and matrix, the
  // rest of its column, and its slice of the depth. Shuffles add up the first, and shared memory the slices.
  int depth_bits;
  int low_column_bits;
  int high_column_bits;
  int slices;
  /// The whole warps that this takes.
  int busy_threads;

  /// Of the result: its place in units of 16 bytes, and the elements from one row and one slice to the next.
  int result_at;
  int pitch;
  int slice_size;
};

struct TileGrid {
  Index matrices;
  Index rows;
  Divisor column_tiles;
  Divisor row_tiles;
  int matrix_bits;
  int row_bits;
  int column_bits;
  unsigned blocks;
  /// Over the stage's own tree.
  Walk walk;

  // Of a reduction.
  /// How many values, and how many blocks, go into each result.
  Index count;
  unsigned sharing;
  void* partials;
  unsigned* tickets;
};

/// Where a block's tile begins.
struct Corner {
  Index matrix;
  Index row;
  Index column;

  SINTER_DEVICE_FN Index first_of(Portion portion) const {
    return portion == Portion::tile_rows ? row : portion == Portion::tile_columns ? column : 0;
  }
};

template <class T>
SINTER_DEVICE_FN T* tile_memory(int place) {
  extern __shared__ uint4 tile_room[];
  return reinterpret_cast<T*>(tile_room + place);
}

/// Left to itself, nvcc stores sums one by one, which collide in the banks.
template <class T, class Elements>
SINTER_DEVICE_FN void store_on_tile(T* first, const Elements& elements) {
  unsigned words[sizeof(Elements) / sizeof(unsigned)];
  memcpy(words, &elements, sizeof words);
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(first));
  if constexpr (sizeof words < vector_bytes) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" : : "r"(address), "r"(words[0]), "r"(words[1]) : "memory");
  } else {
#pragma unroll
    for (unsigned i = 0; i < sizeof words / sizeof(unsigned); i += 4) {
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                   :
                   : "r"(address + 4 * i), "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                   : "memory");
    }
  }
}

}  // namespace sinter::detail::cuda
