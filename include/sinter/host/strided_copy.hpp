#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/host/isa.hpp"
#include "sinter/lower/operand.hpp"

namespace sinter::detail::host {

/// A matrix in memory. Strides count elements.
struct Grid {
  char* data;
  Index row_stride;
  Index column_stride;
};

inline namespace SINTER_HOST_LOOPS {

/// Copies matrices of elements as wide as Word, whatever their type.
template <class Word>
struct CopyLoop {
  using Element __attribute__((may_alias)) = Word;

  SINTER_HOST_FN static void run(const Grid* to, const Grid* from, Index rows, Index columns) {
    auto* out = reinterpret_cast<Element*>(to->data);
    const auto* in = reinterpret_cast<const Element*>(from->data);
    const Index out_row = to->row_stride;
    const Index in_row = from->row_stride;
    const Index out_column = to->column_stride;
    const Index in_column = from->column_stride;
    if (out_column == 1 && in_column == 0) {
      for (Index row = 0; row < rows; ++row) fill(out + row * out_row, in[row * in_row], columns);
    } else if (out_column == 1 && in_column == 1) {
      for (Index row = 0; row < rows; ++row) copy(out + row * out_row, in + row * in_row, columns);
    } else if (sizeof(Word) == 4 && out_column == 1 && in_row == 1 && rows >= 4 && columns >= 4) {
      transpose(out, out_row, in, in_column, rows, columns);
    } else {
      for (Index row = 0; row < rows; ++row, out += out_row, in += in_row) {
        for (Index column = 0; column < columns; ++column) out[column * out_column] = in[column * in_column];
      }
    }
  }

 private:
  static constexpr int block = 32 / sizeof(Word);

  SINTER_HOST_FN static void fill(Element* out, Word value, Index count) {
    if (count < block) {
      for (Index i = 0; i < count; ++i) out[i] = value;
      return;
    }
    for (Index first = 0; first < count; first += block) {
      Element* start = out + smaller(first, count - block);
      SINTER_SIMD_LOOP
      for (int i = 0; i < block; ++i) start[i] = value;
    }
  }

  SINTER_HOST_FN static void copy(Element* out, const Element* in, Index count) {
    if (count < block || count > 8 * block) {
      std::memcpy(out, in, static_cast<std::size_t>(count) * sizeof(Word));
      return;
    }
    for (Index first = 0; first < count; first += block) {
      const Index start = smaller(first, count - block);
      std::memcpy(out + start, in + start, block * sizeof(Word));
    }
  }

  /// In squares of four; the last of a ragged side overlaps the one before.
  SINTER_HOST_FN static void transpose(Element* out, Index out_row, const Element* in, Index in_column, Index rows,
                                       Index columns) {
    using Four __attribute__((vector_size(16))) = std::uint32_t;
    for (Index next_column = 0; next_column < columns; next_column += 4) {
      const Index column = smaller(next_column, columns - 4);
      for (Index next_row = 0; next_row < rows; next_row += 4) {
        const Index row = smaller(next_row, rows - 4);
        Four a, b, c, d;
        std::memcpy(&a, in + column * in_column + row, sizeof a);
        std::memcpy(&b, in + (column + 1) * in_column + row, sizeof a);
        std::memcpy(&c, in + (column + 2) * in_column + row, sizeof a);
        std::memcpy(&d, in + (column + 3) * in_column + row, sizeof a);
        const Four ab_low = {a[0], b[0], a[1], b[1]};
        const Four ab_high = {a[2], b[2], a[3], b[3]};
        const Four cd_low = {c[0], d[0], c[1], d[1]};
        const Four cd_high = {c[2], d[2], c[3], d[3]};
        a = Four{ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
        b = Four{ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
        c = Four{ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
        d = Four{ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
        std::memcpy(out + row * out_row + column, &a, sizeof a);
        std::memcpy(out + (row + 1) * out_row + column, &b, sizeof a);
        std::memcpy(out + (row + 2) * out_row + column, &c, sizeof a);
        std::memcpy(out + (row + 3) * out_row + column, &d, sizeof a);
      }
    }
  }
};

/// The two do not overlap.
[[gnu::noinline]] inline void copy_grid(Grid to, Grid from, Index rows, Index columns, int element_size) {
  if (element_size == 16) {  // a reduction's result of two doubles
    for (const int half : {0, 8}) {
      copy_grid({to.data + half, 2 * to.row_stride, 2 * to.column_stride},
                {from.data + half, 2 * from.row_stride, 2 * from.column_stride}, rows, columns, 8);
    }
    return;
  }
  if (rows > 1 && (columns == 1 || (to.column_stride != 1 && to.row_stride == 1))) {
    std::swap(rows, columns);
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
  }
  switch (element_size) {
    case 4:
      return narrow_clone<CopyLoop<std::uint32_t>, const Grid*, const Grid*, Index, Index>()(&to, &from, rows, columns);
    case 8: return CopyLoop<std::uint64_t>::run(&to, &from, rows, columns);
    case 2: return CopyLoop<std::uint16_t>::run(&to, &from, rows, columns);
    default: return CopyLoop<std::uint8_t>::run(&to, &from, rows, columns);
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
