#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/expr/kernel_tree.hpp"
#include "sinter/host/strided_copy.hpp"
#include "sinter/host/tile.hpp"
#include "sinter/host/tuning.hpp"

// Reads a tile of a gathered operand into a buffer. Its indices are in the slots before it, in memory or as positions.

namespace sinter::detail::host {

/// Calls `use` with a pointer to the first index, of its own type.
template <class Use>
auto with_indices(const Operand& indices, const Use& use) {
  if (indices.element_size == sizeof(std::int64_t))
    return use(reinterpret_cast<const std::int64_t*>(indices.address()));
  if (indices.element_size == sizeof(std::int32_t))
    return use(reinterpret_cast<const std::int32_t*>(indices.address()));
  return use(reinterpret_cast<const std::uint8_t*>(indices.address()));
}

inline Index index_at(const Operand& indices, Index offset) {
  return with_indices(indices, [offset](const auto* first) { return Index{first[offset]}; });
}

/// The offset that an index, which has been checked, adds in a gathered operand.
inline Index gathered_offset(const Operand& source, Index index) {
  return (index < 0 ? index + source.length : index) * source.gather_stride;
}

[[gnu::noinline]] inline Grid grid_of(const Operand& operand, const Tile& tile) {
  return {operand.address() + tile.offset(operand) * operand.element_size, tile.rows.stride(operand),
          tile.columns.stride(operand)};
}

inline namespace SINTER_HOST_LOOPS {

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

/// How many indices, from this one on and `step` apart, lie on one side of both ends of an axis. At most `most`.
inline Index run_to_an_end(Index index, Index step, Index length, Index most) {
  if (step < 0) return run_to_an_end(length - 1 - index, -step, length, most);
  return step == 0 || index >= length ? most : smaller(most, divide_up((index < 0 ? 0 : length) - index, step));
}

/// Cuts each row where an index passes an end of its axis. One stride walks each of the runs between.
[[gnu::noinline]] inline void gather_shifted(const Operand& source, const Tile& tile, char* to, Index pitch) {
  const Operand* const shifts = &source - source.shift_count;
  const Index size = source.element_size;
  const Grid from = grid_of(source, tile);
  Index first_indices[max_rank];
  Index rows = tile.rows.count;
  for (int i = 0; i < source.shift_count; ++i) {
    first_indices[i] = shifts[i].origin + tile.offset(shifts[i]);
    if (tile.rows.stride(shifts[i]) != 0) rows = 1;
  }
  for (Index row = 0; row < tile.rows.count; row += rows) {
    for (Index column = 0; column < tile.columns.count;) {
      Index run = tile.columns.count - column;
      Index offset = row * from.row_stride + column * from.column_stride;
      Index stride = from.column_stride;
      for (int i = 0; i < source.shift_count; ++i) {
        const Operand& shift = shifts[i];
        const Index step = tile.columns.stride(shift);
        const Index index = first_indices[i] + row * tile.rows.stride(shift) + column * step;
        const Index correction = shift_correction(index, shift.length, shift.counts_from_end);
        offset += correction * shift.gather_stride;
        if (correction != 0 && !shift.counts_from_end) stride -= step * shift.gather_stride;
        run = run_to_an_end(index, step, shift.length, run);
      }
      copy_grid({to + (row * pitch + column) * size, pitch, 1}, {from.data + offset * size, from.row_stride, stride},
                rows, run, source.element_size);
      column += run;
    }
  }
}

/// Copies the elements at these offsets from each of some rows. No processor foresees such loads, so it also fetches
/// the rows that come next.
template <class Word, int Rows>
[[gnu::noinline]] void pick_in_rows(Grid to, Grid from, const Index* offsets, Index count) {
  using Element __attribute__((may_alias)) = Word;
  constexpr Index line = cache_line_bytes / sizeof(Word);
  const Element* in[Rows];
  Element* out[Rows];
  SINTER_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    in[r] = reinterpret_cast<const Element*>(from.data) + r * from.row_stride;
    out[r] = reinterpret_cast<Element*>(to.data) + r * to.row_stride;
    asm("" : "+r"(in[r]), "+r"(out[r]));  // g++ would otherwise compute each pointer again for each element.
  }
  for (Index first = 0; first < count; first += line) {
    SINTER_UNROLL(4)
    for (int r = 0; Rows > 1 && r < Rows; ++r) prefetch(address_of(in[r], Rows * from.row_stride + first));
    const Index end = smaller(first + line, count);
    for (Index i = first; i < end; ++i) {
      const Index offset = offsets[i];
      SINTER_UNROLL(4)
      for (int r = 0; r < Rows; ++r) out[r][i] = in[r][offset];
    }
  }
}

template <int Rows>
auto picker_for(Index element_size) {
  if (element_size == 4) return &pick_in_rows<std::uint32_t, Rows>;
  if (element_size == 8) return &pick_in_rows<std::uint64_t, Rows>;
  return element_size == 2 ? &pick_in_rows<std::uint16_t, Rows> : &pick_in_rows<std::uint8_t, Rows>;
}

/// Where each element has an index of its own. Rows that share their indices go together, and share the work on those.
[[gnu::noinline]] inline void gather_elements(const Operand& source, const Operand& indices, const Tile& tile,
                                              char* buffer, Index pitch) {
  const Index size = source.element_size;
  constexpr Index chunk = 1024;
  const Grid from = grid_of(source, tile);
  const Index first_index = tile.offset(indices);
  const Index index_stride = tile.columns.stride(indices);
  const Index together = tile.rows.stride(indices) == 0 ? tile.rows.count : 1;
  const Index length = source.length;
  const Index gather_stride = source.gather_stride;
  Index offsets[chunk];
  for (Index first_row = 0; first_row < tile.rows.count; first_row += together) {
    for (Index first = 0; first < tile.columns.count; first += chunk) {
      const Index count = smaller(chunk, tile.columns.count - first);
      const Index start = first_index + first_row * tile.rows.stride(indices) + first * index_stride;
      const auto find_offsets = [&](const auto* picks) {
        for (Index i = 0; i < count; ++i) {
          const Index index = picks[start + i * index_stride];
          offsets[i] = (index < 0 ? index + length : index) * gather_stride + (first + i) * from.column_stride;
        }
      };
      with_indices(indices, find_offsets);
      for (Index row = first_row; row < first_row + together;) {
        const bool has_enough = row + gathered_rows <= first_row + together;
        (has_enough ? picker_for<gathered_rows>(size) : picker_for<1>(size))(
            {buffer + (row * pitch + first) * size, pitch, 1},
            {from.data + row * from.row_stride * size, from.row_stride, 0}, offsets, count);
        row += has_enough ? gathered_rows : 1;
      }
    }
  }
}

inline void gather_run(const Operand& source, const Tile& tile, char* to, Index pitch) {
  if (source.shift_count > 0) return gather_shifted(source, tile, to, pitch);
  const Operand& indices = (&source)[-1];
  if (indices.source == Source::positions) return gather_partners(source, indices, tile, to, pitch);
  const Index size = source.element_size;
  const Grid from = grid_of(source, tile);
  const Grid picks = grid_of(indices, tile);
  if (picks.column_stride != 0) return gather_elements(source, indices, tile, to, pitch);
  for (Index row = 0; row < tile.rows.count; ++row, to += pitch * size) {
    const Index offset = gathered_offset(source, index_at(indices, tile.offset(indices) + row * picks.row_stride));
    copy_grid({to, 0, 1}, {from.data + (row * from.row_stride + offset) * size, 0, from.column_stride}, 1,
              tile.columns.count, source.element_size);
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
