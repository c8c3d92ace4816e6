#pragma once

#include "sinter/core/text.hpp"

// The sizes by which a convolution is planned. Those for the weight's gradient and for Winograd's method also set the
// order of the additions, so changing them can change the last bits of a result.

namespace sinter::detail::host::convolution::tuning {

// Reading windows from a staged block.

/// The channels that one pass stages take this much, a quarter of a small L2 cache.
inline constexpr Index staged_bytes = 128 << 10;
/// A block has about this many positions at least, which repays fetching the weights.
inline constexpr Index least_block_positions = 400;
/// With few channels it has up to this many, so that one channel's cells and sums stay in L1.
inline constexpr Index most_block_positions = 3200;
/// The map runs on about this many sums at once, while they are in L1.
inline constexpr Index mapped_sums = 4096;
/// It runs on a multiple of this many channels, which every tile's height divides.
inline constexpr Index channel_granule = 24;
/// Estimates in cycles: for starting to stage a row, for each of its cells, and for one multiply-add of one lane.
inline constexpr double staged_row_cycles = 6;
inline constexpr double staged_cell_cycles = 0.4;
inline constexpr double multiply_add_cycles = 1.0 / 16;
/// The weight's gradient adds up the lanes of its sums after each block, which this many positions repay.
inline constexpr Index dot_block_positions = 1024;

// Winograd's method.

/// With fewer channels on either side, or a smaller image, its transforms cost more than it saves.
inline constexpr Index least_winograd_channels = 16;
inline constexpr Index least_winograd_side = 6;
/// A block has up to this many tiles. The weights are transformed again for each block, which so many repay.
inline constexpr Index block_tiles = 64;
/// One pass takes this many input channels, so that their transformed weights stay in L2.
inline constexpr Index winograd_pass_channels = 64;

// Threads.

/// A thread must get this many multiply-adds to repay waking it.
inline constexpr double terms_worth_a_thread = 200'000;
/// With this many blocks for each thread, the load is even enough without cutting their channels into parts.
inline constexpr Index whole_blocks_per_thread = 8;

}  // namespace sinter::detail::host::convolution::tuning
