#pragma once

// Packs the operands of a bfloat16 product as words, each of two neighbours along k. An odd last one gets a zero.

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/tuning.hpp"

namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// A matrix whose stored elements are such words already, along whichever axis is contiguous.
inline StoredMatrix<float> as_words(const Kernels<bfloat16>& kernels, const StoredMatrix<float>& matrix) {
  return {matrix.data, divide_up(matrix.row_stride, 2), divide_up(matrix.column_stride, 2), &kernels.sums_reader};
}

/// Any operand but plain bfloat16 is first packed as floats by its own reader, in pieces that fit the first cache.
inline constexpr Index paired_piece_elements = 6144;

/// Writes rows of words, `stride` apart. The buffer has room for `tuning::widest_vector_lanes` rows of twice that.
inline void pack_left_pairs(const Kernels<bfloat16>& kernels, const StoredMatrix<float>& left, Index rows, Index depth,
                            float* words, Index stride, float* buffer) {
  constexpr Index band = tuning::widest_vector_lanes;
  for (Index first = 0; first < rows; first += band) {
    const Index count = smaller(band, rows - first);
    left.from(first, 0).pack(count, depth, 2 * stride, buffer);
    for (Index row = 0; row < count; ++row)
      kernels.pairing->pair_neighbours(buffer + row * 2 * stride, depth, words + (first + row) * stride);
  }
}

/// Writes panels of words.
inline void pack_right_pairs(const Kernels<bfloat16>& kernels, const StoredMatrix<float>& right, Index depth,
                             Index columns, float* panels) {
  const Index width = kernels.machine.tile_columns;
  const Index panel_size = divide_up(depth, 2) * width;
  const bool is_row_major = right.column_stride == 1;
  const bool is_plain = is_row_major && right.reader == &kernels.reader;
  // A piece is long along the axis that is contiguous.
  const Index piece_depth = is_row_major ? tuning::widest_vector_lanes : paired_piece_elements / width;
  const Index piece_columns = is_plain ? columns : paired_piece_elements / piece_depth;
  alignas(cache_line_bytes) float buffer[paired_piece_elements];
  for (Index first = 0; first < columns; first += piece_columns) {
    const Index count = smaller(piece_columns, columns - first);
    for (Index done = 0; done < depth; done += piece_depth) {
      const Index rows = smaller(piece_depth, depth - done);
      const StoredMatrix<float> piece = right.from(done, first);
      if (!is_plain) piece.pack(rows, count, width, buffer);
      float* to = panels + first / width * panel_size + done / 2 * width;
      for (Index column = 0; column < count; column += width, to += panel_size) {
        const Index real = smaller(width, count - column);
        if (is_plain)
          kernels.pairing->interleave_stored(piece.from(0, column).data, piece.row_stride, rows, real, to, width);
        if (!is_plain) kernels.pairing->interleave_floats(buffer + column * rows, width, rows, real, to, width);
      }
    }
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
