#pragma once

#include "sinter/core/text.hpp"

// The sizes by which a convolution is planned. Those for the weight's gradient and for Winograd's method also set the
// order of the additions, so changing them can change the last bits of a result.

namespace sinter::detail::host::convolution::tuning {

// Reading windows from a staged block.

/// The channels that one pass stages take this much, a quarter of a small L2 cache.
inline constexpr Index staged_bytes = 128 << 10;
/// A block has about this many positions at least, which repays fetching the weights. Packing them takes twice as many.
inline constexpr Index least_block_positions = 400;
/// With few channels it has up to this many, so that one channel's cells and sums stay in L1.
inline constexpr Index most_block_positions = 3200;
/// The map runs on about this many sums at once, which are still in cache and repay its call.
inline constexpr Index mapped_sums = 6144;
/// It runs on a multiple of this many channels, which every tile's height divides.
inline constexpr Index channel_granule = 24;
/// Up to this many positions that fill no vector are dot products instead, where a sum has enough terms for that.
inline constexpr Index most_dotted_positions = 2;
inline constexpr Index least_dotted_depth = 128;
/// Estimates in cycles: for starting to stage a row, for each of its cells, and for one multiply-add of one lane.
inline constexpr double staged_row_cycles = 6;
inline constexpr double staged_cell_cycles = 0.4;
inline constexpr double multiply_add_cycles = 1.0 / 16;
/// The weight's gradient adds up the lanes of its sums after each block, which this many positions repay.
inline constexpr Index dot_block_positions = 1024;

/// A depthwise kernel goes down this many rows at least, which repays the two that it starts with.
inline constexpr Index least_depthwise_rows = 8;

// Winograd's method.

/// With fewer channels on either side, or a smaller image, its transforms cost more than it saves.
inline constexpr Index least_winograd_channels = 16;
inline constexpr Index least_winograd_side = 6;
/// With AVX-512 the plain sums are twice as fast but the transform of the weights is not, and so it needs more tiles.
inline constexpr Index least_wide_winograd_tiles = 5;
/// The transformed cells of a block stay in L3, and the sums of its tiles in L2. The weights are transformed again for
/// each block, so it has some tiles in any case.
inline constexpr Index transformed_bytes = 4 << 20;
inline constexpr Index most_block_tiles = 100;
inline constexpr Index least_block_tiles = 16;
/// One pass takes this many input channels, so that their transformed weights stay in L2.
inline constexpr Index winograd_pass_channels = 64;

// Threads.

/// A thread must get this many multiply-adds to repay waking it.
inline constexpr double terms_worth_a_thread = 200'000;
/// With this many blocks for each thread, the load is even enough without cutting their channels into parts.
inline constexpr Index whole_blocks_per_thread = 8;

}  // namespace sinter::detail::host::convolution::tuning
