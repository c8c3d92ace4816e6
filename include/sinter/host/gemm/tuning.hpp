#pragma once

// The sizes and thresholds by which a matrix product is planned. Those that set the depth of a pass or choose a kernel
// also set the order of the additions, so changing them can change the last bits of a result.

#include "sinter/host/caches.hpp"
#include "sinter/host/gemm/simd.hpp"

namespace sinter::detail::host::dense::tuning {

// Blocking for the caches.

/// A packed slab of the right operand takes half of L2.
inline Index slab_bytes() { return caches().second / 2; }
/// A shallow slab is no wider than this, which bounds the sums of a group of rows.
inline constexpr Index most_slab_columns = 2048;
/// One pass takes about this much of k, so that a strip of the left operand takes half of L1.
inline Index pass_depth() { return caches().first / 64; }
/// The strips of AMX are four times as tall, and take all of it.
inline constexpr Index amx_pass_depth = 256;
/// No sum takes many more additions in a row than this, so that it stays accurate.
inline constexpr Index longest_sum = 512;
/// The depth of a pass is a multiple of this, so that packing moves whole squares and bands, and AMX whole tiles.
inline constexpr Index depth_granule = 16;
/// A group of rows has about this many results, so that they are still in L1 for the epilogue.
inline constexpr Index group_elements = 4096;
/// Blocks and groups have a multiple of this many rows, which every tile's height and every vector's width divides.
inline constexpr Index row_granule = 48;
inline constexpr Index amx_row_granule = 96;
/// A block of the result has about this many rows at most, so that its part of the left operand stays in L3.
inline constexpr Index block_rows = 2048;
/// A block is smaller where its rows are packed or its sums are buffered, which bounds the scratch memory.
inline constexpr Index buffered_block_rows = 512;
inline constexpr Index buffered_block_columns = 1024;
/// A left operand or an output that is larger than this is unlikely to be in cache, so the micro-kernels prefetch it.
inline constexpr Index cached_operand_bytes = 128 << 10;

// Whether to pack the right operand.

/// With fewer rows than this, packing a right operand only to align its vectors costs more than it saves.
inline constexpr Index min_rows_to_realign = 128;
/// With up to this many rows, the right operand is used too seldom to be worth packing.
inline constexpr Index max_rows_unpacked = 12;
/// A pass over an unpacked operand reads this many of its rows, which the hardware prefetcher can follow at once.
inline constexpr Index unpacked_pass_depth = 16;
/// With up to this many rows, packing is much of the work, so passes are shallower and slabs are wider.
inline constexpr Index max_rows_shallow = 32;
inline constexpr Index shallow_pass_depth = 128;

// Whether to compute the transpose. Costs are estimates in tenths of a cycle.

/// A product with fewer multiply-adds than this is over too soon to repay the comparison of two plans.
inline constexpr Index min_work_to_compare_plans = 4096;
/// The cost of one multiply-add of vectors, of which a core starts two in a cycle.
inline constexpr Index multiply_add_cost = 5;
/// The cost of packing one contiguous vector, and of packing one element that must be transposed.
inline constexpr Index pack_vector_cost = 20;
inline constexpr Index pack_element_cost = 4;
/// The cost of transposing the result back: for each element, and once for the product.
inline constexpr Index transpose_element_cost = 6;
inline constexpr Index transpose_setup_cost = 1000;

// Products of few rows.

/// Such a product has at most half as many rows as a vector has lanes: as the widest has, if its matrix is cast from 16
/// bits.
inline constexpr Index widest_vector_lanes = 16;
inline constexpr Index max_few_rows = widest_vector_lanes / 2;
/// Several rows run as dot products only with this much of k for each row, which repays adding up the lanes at the end.
inline constexpr Index min_dot_depth_per_row = 32;
/// The length of each buffer on the stack. Three of them, of floats, fit in L1.
inline constexpr Index few_rows_buffer_elements = 2048;
/// A single row that is read in place needs no buffer, so one pass can take this much of k.
inline constexpr Index in_place_dot_depth = 8 * few_rows_buffer_elements;
/// Short columns are grouped until each dot-product slot has this many elements to read, which repays the call.
inline constexpr Index shared_dot_depth = 512;
/// Several rows take this many columns of a cast operand at once: long runs of its rows, with sums that stay in cache.
inline constexpr Index several_rows_block_columns = 2048;
/// They need at least this many columns. With fewer, too much of the work is at the ragged edge, and tiles are quicker.
inline constexpr Index min_columns_for_several_rows = 64;

// Small products.

/// A matrix of up to this size needs no blocking, and is read again for each row.
inline constexpr Index small_matrix_bytes = 128 << 10;
/// With more rows than these, tiles are quicker: sooner where they can read the matrix in place.
inline constexpr Index most_small_dot_rows = 6;
inline constexpr Index most_small_scaled_rows = 2;

// Quantised weights.

/// They are dequantised in pieces of this size, which leave half of a small L1 to the other operand.
inline constexpr Index dequantized_piece_bytes = 16 << 10;
/// While a line is dequantised, the one this many further on is prefetched.
inline constexpr Index lines_prefetched_ahead = 16;

// Splitting among threads.

/// The cycles for one multiply-add of vectors: in a tile, and in a product of few rows, which waits for memory.
inline constexpr double tile_cycles_per_vector = 0.5;
inline constexpr double few_rows_cycles_per_vector = 2.5;
/// A thread must get this much work to repay waking it.
inline constexpr double cycles_worth_a_thread = 10'000;
/// A batch that takes this long is cut into several tasks for each thread, so that a slow thread holds nobody up.
inline constexpr double cycles_worth_balancing = 1e6;
inline constexpr Index balancing_tasks_per_thread = 8;
/// With this many matrices for each thread, the load is even enough without cutting any matrix into parts.
inline constexpr Index whole_matrices_per_thread = 4;
/// A product of few rows is cut between multiples of this many columns, which are whole vectors and cache lines.
inline constexpr Index few_rows_column_granule = 64;
/// A part costs as much as if it had this many more rows and columns: it fetches its own operands, and parts that share
/// rows of d take cache lines from each other. The columns of a transposed product are rows of d, and share no lines.
inline constexpr Index part_overhead_rows = 8;
inline constexpr Index part_overhead_columns = 24;
inline constexpr Index swapped_part_overhead_columns = 4;

}  // namespace sinter::detail::host::dense::tuning
