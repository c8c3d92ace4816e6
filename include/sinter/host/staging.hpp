#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/core/philox.hpp"
#include "sinter/host/gathers.hpp"
#include "sinter/host/readers.hpp"
#include "sinter/host/recording.hpp"
#include "sinter/host/strided_copy.hpp"
#include "sinter/host/tile.hpp"

// Presents a tile of any operand as a Stream: where it lies if it is packed there, and otherwise in a buffer.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

inline Stream stream_in_place(const Operand& operand, const Tile& tile) {
  const Grid grid = grid_of(operand, tile);
  return {grid.data, operand.element_size, grid.row_stride * operand.element_size};
}

/// Calls `visit(part, offset)` for each part of a tile that two strides walk, with its offset in a buffer.
template <class Visit>
void for_each_run(const Tile& tile, Index pitch, const Visit& visit) {
  for (Index row = 0; row < tile.rows.count;) {
    const Side rows = tile.rows.run(row);
    for (Index column = 0; column < tile.columns.count;) {
      const Side columns = tile.columns.run(column);
      visit(Tile{rows, columns}, row * pitch + column);
      column += columns.count;
    }
    row += rows.count;
  }
}

inline namespace SINTER_HOST_LOOPS {

struct RandomLoop {
  SINTER_HOST_FN static void run(std::uint32_t* out, std::uint64_t seed, std::uint64_t counter, Index position,
                                 Index count) {
    constexpr int counters = 16;
    counter += static_cast<std::uint64_t>(position / 4);
    for (Index skipped = position % 4; count > 0; skipped = 0, counter += counters) {
      std::uint32_t words[4 * counters];
      SINTER_SIMD_LOOP
      for (int i = 0; i < counters; ++i) {
        const Words next = philox(seed, counter + static_cast<std::uint64_t>(i));
        words[4 * i] = next.word[0];
        words[4 * i + 1] = next.word[1];
        words[4 * i + 2] = next.word[2];
        words[4 * i + 3] = next.word[3];
      }
      const Index taken = smaller(count, Index{4} * counters - skipped);
      std::memcpy(out, words + skipped, static_cast<std::size_t>(taken) * sizeof(std::uint32_t));
      out += taken;
      count -= taken;
    }
  }
};

inline void generate_row(const Operand& operand, Index position, Index stride, Index count, char* to) {
  if (operand.source == Source::positions) {
    for (Index i = 0; i < count; ++i) reinterpret_cast<Index*>(to)[i] = position + i * stride;
    return;
  }
  auto* words = reinterpret_cast<std::uint32_t*>(to);
  const auto* replayed = reinterpret_cast<const ReplayedRandom*>(operand.base);
  const std::uint64_t seed = replayed != nullptr ? replayed->seed : operand.seed;
  const std::uint64_t counter = operand.counter + (replayed != nullptr ? replayed->counter : 0);
  if (stride == 1 && count >= 8) {
    return narrow_clone<RandomLoop, std::uint32_t*, std::uint64_t, std::uint64_t, Index, Index>()(words, seed, counter,
                                                                                                  position, count);
  }
  for (Index i = 0; i < count; ++i, position += stride) {
    words[i] = philox(seed, counter + static_cast<std::uint64_t>(position / 4)).word[position % 4];
  }
}

/// Puts a tile in a buffer whose rows are `pitch` elements apart.
[[gnu::noinline]] inline void read_tile(const Operand& operand, const Tile& tile, char* buffer, Index pitch) {
  const int size = operand.element_size;
  for_each_run(tile, pitch, [&](const Tile& part, Index offset) {
    char* to = buffer + offset * size;
    if (operand.source == Source::memory) {
      return copy_grid({to, pitch, 1}, grid_of(operand, part), part.rows.count, part.columns.count, size);
    }
    if (operand.source == Source::gathered) return gather_run(operand, part, to, pitch);
    const Index position = operand.origin + part.offset(operand);
    for (Index row = 0; row < part.rows.count; ++row) {
      generate_row(operand, position + row * part.rows.stride(operand), part.columns.stride(operand),
                   part.columns.count, to + row * pitch * size);
    }
  });
}

[[gnu::noinline]] inline void write_tile(const Operand& target, const Tile& tile, char* buffer, Index pitch) {
  for_each_run(tile, pitch, [&](const Tile& part, Index offset) {
    copy_grid(grid_of(target, part), {buffer + offset * target.element_size, pitch, 1}, part.rows.count,
              part.columns.count, target.element_size);
  });
}

/// Room for a row of a buffer: whole blocks, and not a multiple of the cache's period.
constexpr Index pitch_for(Index columns) {
  const Index pitch = divide_up(columns, fold_lanes) * fold_lanes;
  return pitch % conflicting_pitch == 0 ? pitch + pitch_padding : pitch;
}

/// One value for each row, as a stream that repeats it along the row.
inline Stream splat(char* values, Index stride, Index rows, int size, char* buffer) {
  copy_grid({buffer, fold_lanes, 1}, {values, stride, 0}, stride == 0 ? 1 : rows, fold_lanes, size);
  return {buffer, 0, stride == 0 ? 0 : Index{fold_lanes} * size};
}

/// Opens operands on one tile, for a kernel with some number of lanes.
class Stager {
 public:
  [[gnu::noinline]] Stager(const Tile& tile, int lanes)
      : tile_(tile),
        lanes_(lanes),
        columns_(tile.kernel_columns()),
        is_regular_(tile.rows.is_one_run() && tile.columns.is_one_run()) {}

  /// Whether a kernel can use the operand where it lies.
  bool is_direct(const Operand& operand) const {
    return is_regular_ && columns_ >= lanes_ && operand.source == Source::memory &&
           tile_.columns.stride(operand) == 1 &&
           (!tile_.is_packed || tile_.rows.count == 1 || tile_.rows.stride(operand) == tile_.columns.count);
  }

  /// At least the bytes that `open` takes.
  [[gnu::noinline]] Index buffer_bytes(const Operand& operand) const {
    if (is_direct(operand)) return 0;
    return tile_.kernel_rows() * (is_uniform(operand) ? fold_lanes : pitch_for(columns_)) *
           larger(operand.element_size, sizeof(Index));
  }

  /// Takes what it needs of `buffer`, and moves that on.
  [[gnu::noinline]] Stream open(const Operand& operand, char*& buffer) const {
    if (is_direct(operand)) return stream_in_place(operand, tile_);
    const Stream stream = staged(operand, buffer);
    buffer += buffer_bytes(operand);
    return stream;
  }

  [[gnu::noinline]] Stream open_target(const Operand& target, char*& buffer) const {
    if (is_direct(target)) return stream_in_place(target, tile_);
    return {std::exchange(buffer, buffer + buffer_bytes(target)), target.element_size,
            pitch_for(columns_) * target.element_size};
  }

  [[gnu::noinline]] void close_target(const Operand& target, const Stream& stream) const {
    if (!is_direct(target))
      write_tile(target, tile_, stream.data, tile_.is_packed ? tile_.columns.count : pitch_for(columns_));
  }

 private:
  bool is_uniform(const Operand& operand) const {
    return is_regular_ && columns_ > 1 && operand.source == Source::memory && tile_.columns.stride(operand) == 0 &&
           (!tile_.is_packed || (tile_.rows.stride(operand) == 0 && tile_.columns.count > 1));
  }

  Stream staged(const Operand& operand, char* buffer) const {
    const int size = operand.element_size;
    if (is_uniform(operand)) {
      const Grid grid = grid_of(operand, tile_);
      return splat(grid.data, grid.row_stride, tile_.rows.count, size, buffer);
    }
    Tile part = tile_;
    const bool repeats =
        !part.is_packed && is_regular_ && operand.source != Source::gathered && part.rows.stride(operand) == 0;
    if (repeats) part.rows.count = 1;
    const Index pitch = pitch_for(columns_);
    read_tile(operand, part, buffer, part.is_packed ? part.columns.count : pitch);
    // Spare lanes repeat a real element, so that a functor never sees a value that is not the user's.
    if (columns_ < lanes_)
      copy_grid({buffer + columns_ * size, pitch, 1}, {buffer, pitch, 0}, part.kernel_rows(), lanes_ - columns_, size);
    return {buffer, size, repeats ? 0 : pitch * size};
  }

  const Tile& tile_;
  Index lanes_;
  Index columns_;
  bool is_regular_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
