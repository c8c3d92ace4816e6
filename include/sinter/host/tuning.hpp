#pragma once

#include "sinter/core/text.hpp"

// The sizes by which maps, reductions and row stages are planned. Those that cut a reduction also set the order of its
// additions, so changing them can change the last bits of a result. gemm/tuning.hpp has those of products.

namespace sinter::detail::host {

inline constexpr Index cache_line_bytes = 64;

// Loops.

/// A map works on blocks of this many elements: two of the widest vectors of floats.
inline constexpr int map_lanes = 32;
/// A fold has twice as many, so that four vectors of sums are in flight and no addition waits for the one before.
inline constexpr int fold_lanes = 64;
/// A costly map, or a large fold, fetches its inputs this many elements ahead, which covers the latency of memory.
inline constexpr Index prefetched_elements = 512;

// Threads.

/// Less work than this, in elements, is not worth waking another thread for.
inline constexpr Index task_elements = 32768;
/// Several tasks for each thread even out their speeds, but only one this long is worth taking from another's cache.
inline constexpr Index long_task_elements = 8 * task_elements;
inline constexpr Index most_tasks_for_each_thread = 32;

// Maps.

/// A tile that goes through buffers has this many elements, so that a few such buffers fit in the first cache.
inline constexpr Index staged_elements = 2048;
/// Rows of a buffer that are a multiple of this many elements apart would share a few sets of the cache, so they get
/// some padding.
inline constexpr Index conflicting_pitch = 256;
inline constexpr Index pitch_padding = 16;
/// A tile that is read in place has at most this many rows, which bounds the buffers of broadcast columns.
inline constexpr Index most_direct_rows = 64;
/// A gather takes this many rows at once, where they share their indices.
inline constexpr int gathered_rows = 4;
/// The sides of a transposed tile. Data that comes from memory needs the longer runs of the large one.
inline constexpr Index small_transposed_side = 64;
inline constexpr Index large_transposed_side = 256;
inline constexpr Index large_transpose_elements = Index{1} << 19;
/// A map runs on the tiles of a product only where its matrices have more elements than this.
inline constexpr Index least_mapped_tile = 256;
/// Short rows are joined into lines of at least this many blocks, where there are enough lines to repay the staging.
inline constexpr Index least_joined_blocks = 16;
inline constexpr Index least_joined_lines = 4;

// Writing past the caches.

/// A result of this size would push everything else out of the last cache.
inline constexpr Index streamed_result_bytes = Index{16} << 20;
/// An operand that is this many times smaller than the result counts as being in cache.
inline constexpr Index small_operand_ratio = 8;
/// Kernels fill a buffer of this size, which stays in the first cache until it is streamed out.
inline constexpr Index streamed_chunk_bytes = 2048;

// Reductions.

/// A lane adds this many values in a row, or at most twice as many, so that float sums stay accurate.
inline constexpr Index short_sum = 32;
/// The rows of a piece that a kernel goes down, and the columns of one that it goes along.
inline constexpr Index piece_rows = 4 * short_sum;
inline constexpr Index piece_columns = short_sum * short_sum * fold_lanes;
/// Lanes go along a packed reduced axis once it fills most of them, and across the results once there are a vector's
/// worth of those.
inline constexpr Index least_length_along = fold_lanes * 3 / 4;
inline constexpr Index least_results_across = 8;
/// Narrow rows are joined into lines where there are at least this many of those.
inline constexpr Index least_narrow_lines = 4;
/// A product of integers with fewer rows than this is left to the reduction, which copies no factor.
inline constexpr Index least_integer_rows = 2;
/// The states of this many results stay in the first cache while a kernel goes down their columns.
inline constexpr Index most_results_across = 2048;
/// With fewer groups of results than this, each group's pieces are shared between threads, in up to as many parts.
inline constexpr Index enough_parts = 16;
/// A fold whose operands go through buffers costs about this many times one that reads in place.
inline constexpr Index staged_fold_cost = 3;
/// How many wide rows a fold reads at once: from memory as many as the prefetcher can follow, and in cache just two.
inline constexpr Index fetched_rows_at_once = 16;
inline constexpr Index cached_rows_at_once = 2;
inline constexpr Index cached_fold_elements = Index{1} << 18;

// Row stages.

/// Lanes go across transposed rows of up to this length; beyond it a group of them would leave the second cache.
inline constexpr Index longest_row_across = 4096;
/// Lanes go across rows shorter than a block, unless the rows are this many times longer than they are many.
inline constexpr Index short_row_ratio = 3;
/// A stage whose largest operand has this many elements reads it from memory, not from a cache.
inline constexpr Index large_row_stage_elements = Index{1} << 20;
/// A longer row would push the row that was fetched ahead out of the cache again.
inline constexpr Index longest_prefetched_row = 16384;
/// The elements of a group of rows, which stays in the first cache between steps. A processor fetches ahead from memory
/// only so far while it works there, so large stages take smaller groups; streaming does best in long turns.
inline constexpr Index cached_group_elements = 6144;
inline constexpr Index large_group_elements = 4096;
inline constexpr Index streamed_group_elements = 65536;

}  // namespace sinter::detail::host
