#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/core/philox.hpp"
#include "sinter/host/readers.hpp"
#include "sinter/host/strided_copy.hpp"
#include "sinter/host/tile.hpp"

// Presents a tile of any operand as a Stream: where it lies if it is packed there, and otherwise in a buffer.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

inline Index index_at(const Operand& indices, Index offset) {
  const char* address = indices.address() + offset * indices.element_size;
  if (indices.element_size == sizeof(std::int64_t)) return *reinterpret_cast<const std::int64_t*>(address);
  if (indices.element_size == sizeof(std::int32_t)) return *reinterpret_cast<const std::int32_t*>(address);
  return *reinterpret_cast<const std::uint8_t*>(address);
}

/// The offset that an index, which has been checked, adds in a gathered operand.
inline Index gathered_offset(const Operand& source, Index index) {
  return (index < 0 ? index + source.length : index) * source.gather_stride;
}

[[gnu::noinline]] inline Grid grid_of(const Operand& operand, const Tile& tile) {
  return {operand.address() + tile.offset(operand) * operand.element_size, tile.rows.stride(operand),
          tile.columns.stride(operand)};
}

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
  if (stride == 1 && count >= 8) {
    return narrow_clone<RandomLoop, std::uint32_t*, std::uint64_t, std::uint64_t, Index, Index>()(
        words, operand.seed, operand.counter, position, count);
  }
  for (Index i = 0; i < count; ++i, position += stride) {
    words[i] = philox(operand.seed, operand.counter + static_cast<std::uint64_t>(position / 4)).word[position % 4];
  }
}

/// The partners of a row's elements lie in two runs: those of its even and odd elements, or those of its two halves.
inline void gather_partners(const Operand& source, const Operand& columns, const Tile& tile, char* to, Index pitch) {
  const Index size = source.element_size;
  const Index distance = columns.length;
  const Index count = tile.columns.count;
  const Index step = tile.columns.stride(columns);
  const Index rows = tile.rows.stride(columns) == 0 ? tile.rows.count : 1;
  const Index gap = distance == 1 ? 2 : 1;
  const Grid from = grid_of(source, tile);
  for (Index row = 0; row < tile.rows.count; row += rows) {
    const Index first = columns.origin + tile.offset(columns) + row * tile.rows.stride(columns);
    const Index to_middle = first < distance ? distance - first : distance - 1 - first;
    const Index in_half =
        step * to_middle > 0 ? smaller(count, divide_up(magnitude(to_middle), magnitude(step))) : count;
    const Index first_run = distance == 1 ? divide_up(count, 2) : in_half;
    for (Index start = 0, run = first_run, left = count; left > 0; left -= run, run = left) {
      const Index offset = row * from.row_stride + start * from.column_stride +
                           partner_of(first + start * step, distance) * source.gather_stride;
      copy_grid({to + (row * pitch + start) * size, pitch, gap},
                {from.data + offset * size, from.row_stride, gap * (from.column_stride + step * source.gather_stride)},
                rows, run, source.element_size);
      start = distance == 1 ? 1 : run;
    }
  }
}

inline void gather_run(const Operand& source, const Tile& tile, char* to, Index pitch) {
  const Operand& indices = (&source)[-1];
  if (indices.source == Source::positions) return gather_partners(source, indices, tile, to, pitch);
  const Index size = source.element_size;
  const Grid from = grid_of(source, tile);
  const Index first_index = tile.offset(indices);
  const Index index_stride = tile.columns.stride(indices);
  for (Index row = 0; row < tile.rows.count; ++row, to += pitch * size) {
    const Index index = first_index + row * tile.rows.stride(indices);
    char* start = from.data + row * from.row_stride * size;
    if (index_stride == 0) {
      const Grid picked{start + gathered_offset(source, index_at(indices, index)) * size, 0, from.column_stride};
      copy_grid({to, 0, 1}, picked, 1, tile.columns.count, source.element_size);
      continue;
    }
    for (Index column = 0; column < tile.columns.count; ++column) {
      const Index offset =
          column * from.column_stride + gathered_offset(source, index_at(indices, index + column * index_stride));
      if (size == sizeof(float)) {
        std::memcpy(to + column * size, start + offset * size, sizeof(float));
      } else {
        std::memcpy(to + column * size, start + offset * size, static_cast<std::size_t>(size));
      }
    }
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
