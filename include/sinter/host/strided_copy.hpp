#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/host/vectors.hpp"
#include "sinter/lower/operand.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// A matrix in memory. Strides count elements.
struct Grid {
  char* data;
  Index row_stride;
  Index column_stride;
};

inline namespace SINTER_HOST_LOOPS {

/// Copies matrices of elements as wide as Word, whatever their type. Transposes go in squares of up to Side.
template <class Word, int Side = 16 / sizeof(Word)>
struct CopyLoop {
  using Element __attribute__((may_alias)) = Word;

  SINTER_HOST_FN static void run(const Grid* to, const Grid* from, Index rows, Index columns) {
    auto* out = reinterpret_cast<Element*>(to->data);
    const auto* in = reinterpret_cast<const Element*>(from->data);
    const Index out_row = to->row_stride;
    const Index in_row = from->row_stride;
    const Index out_column = to->column_stride;
    const Index in_column = from->column_stride;
    const bool is_packed = out_row == columns;
    if (out_column == 1 && in_column == 0) {
      Index row = 0;
      // Short rows take a whole vector each, whose excess the next rows overwrite.
      for (; is_packed && columns < block && row < rows - block; ++row)
        fill(out + row * out_row, in[row * in_row], block);
      for (; row < rows; ++row) fill(out + row * out_row, in[row * in_row], columns);
    } else if (out_column == 1 && in_column == 1 && columns >= block) {
      for (Index row = 0; row < rows; ++row) copy(out + row * out_row, in + row * in_row, columns);
    } else if (out_column == 1 && in_row == 1 && rows >= least_side && columns >= least_side) {
      if constexpr (Side > least_side) {
        if (rows >= Side && columns >= Side) return transpose<Side>(out, out_row, in, in_column, rows, columns);
      }
      transpose<least_side>(out, out_row, in, in_column, rows, columns);
    } else {
      for (Index row = 0; row < rows; ++row, out += out_row, in += in_row) {
        for (Index column = 0; column < columns; ++column) out[column * out_column] = in[column * in_column];
      }
    }
  }

 private:
  static constexpr int block = 32 / sizeof(Word);
  static constexpr int least_side = 16 / sizeof(Word);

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
    if (count > 8 * block) {
      std::memcpy(out, in, static_cast<std::size_t>(count) * sizeof(Word));
      return;
    }
    for (Index first = 0; first < count; first += block) {
      const Index start = smaller(first, count - block);
      std::memcpy(out + start, in + start, block * sizeof(Word));
    }
  }

  /// The last square of a ragged side overlaps the one before.
  template <int Lanes>
  SINTER_HOST_FN static void transpose(Element* out, Index out_row, const Element* in, Index in_column, Index rows,
                                       Index columns) {
    using Lane = Simd<Word, Lanes>;
    for (Index next_column = 0; next_column < columns; next_column += Lanes) {
      const Index column = smaller(next_column, columns - Lanes);
      for (Index next_row = 0; next_row < rows; next_row += Lanes) {
        const Index row = smaller(next_row, rows - Lanes);
        typename Lane::Vector square[Lanes];
        const Element* from = in + column * in_column + row;
        SINTER_UNROLL(16)
        for (int i = 0; i < Lanes; ++i, from += in_column) Lane::template load<Word>(square[i], from);
        Square<Word, Lanes>::transpose(square);
        Element* to = out + row * out_row + column;
        SINTER_UNROLL(16)
        for (int i = 0; i < Lanes; ++i, to += out_row) Lane::template store<Word>(to, square[i]);
      }
    }
  }
};

/// Copies `length` bytes, and then doubles what it has written until there are `total`.
inline void repeat(char* out, const char* in, Index length, Index total) {
  for (Index done = 0; done < total; in = out, length = done) {
    length = smaller(length, total - done);
    std::memcpy(out + done, in, static_cast<std::size_t>(length));
    done += length;
  }
}

template <class Word>
SINTER_HOST_FN void copy_words(const Grid& to, const Grid& from, Index rows, Index columns) {
  if constexpr (has_clones) {
    if (isa() != Isa::baseline) return run_avx2<CopyLoop<Word, 32 / sizeof(Word)>>(&to, &from, rows, columns);
  }
  CopyLoop<Word>::run(&to, &from, rows, columns);
}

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
  if (to.column_stride == 1 && to.row_stride == columns && from.column_stride == 1 && from.row_stride == 0) {
    return repeat(to.data, from.data, columns * element_size, rows * columns * element_size);
  }
  switch (element_size) {
    case 4: return copy_words<std::uint32_t>(to, from, rows, columns);
    case 8: return copy_words<std::uint64_t>(to, from, rows, columns);
    case 2: return CopyLoop<std::uint16_t>::run(&to, &from, rows, columns);
    default: return CopyLoop<std::uint8_t>::run(&to, &from, rows, columns);
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
