#pragma once

// The operands of a matrix product as they are stored. Only a reader's kernels know their element type, so the two
// operands may differ in it, and the loops around those kernels are compiled once for all of them.

#include "sinter/host/gemm/simd.hpp"
#include "sinter/lower/gemm_call.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

template <class R>
struct StoredMatrix;

/// The kernels that read one type of element as R, the type of the sums, with one instruction set.
template <class R>
struct Reader {
  /// sums += x @ matrix, for one contiguous row x.
  using RowProduct = void (*)(const R* x, const StoredMatrix<R>& matrix, Index depth, Index columns, R* sums);
  /// The same for several contiguous rows, whose sums lie `stride` apart.
  using RowsProduct = void (*)(const Matrix<R>& x, Index rows, const StoredMatrix<R>& matrix, Index depth,
                               Index columns, R* sums, Index stride);
  struct RowsProducts {
    RowsProduct dot_columns;
    RowsProduct add_rows;
  };

  bool takes_several_rows(bool by_columns) const {
    return (by_columns ? for_pairs.dot_columns : for_pairs.add_rows) != nullptr;
  }

  Index element_bytes;
  /// Whether the elements are of another type than R, so that the micro-kernels cannot work on them in place.
  bool converts;
  void (*pack)(const StoredMatrix<R>& matrix, Index rows, Index columns, Index width, R* panels);
  RowProduct dot_columns;
  RowProduct add_rows;

  /// These double the time that a reader takes to compile, so they are null except for 16-bit and quantised elements,
  /// and for the columns of floats, which tiles cannot read in place.
  RowsProducts for_pairs;
  RowsProducts for_fours;
};

/// A matrix with a stride of 1 along one axis, whose elements `reader` reads.
template <class R>
struct StoredMatrix {
  const char* data;
  Index row_stride;
  Index column_stride;
  const Reader<R>* reader;
  /// Only the reader of quantised values looks at this.
  const GroupScales* scales = nullptr;

  /// T is the stored type.
  template <class T>
  SINTER_HOST_FN Matrix<T> as() const {
    return {reinterpret_cast<const T*>(data), row_stride, column_stride};
  }
  SINTER_HOST_FN StoredMatrix from(Index row, Index column) const {
    return {data + (row * row_stride + column * column_stride) * reader->element_bytes, row_stride, column_stride,
            reader, scales};
  }
  SINTER_HOST_FN StoredMatrix transposed() const { return {data, column_stride, row_stride, reader, scales}; }
  /// Whether a product of few rows takes this matrix a column at a time.
  SINTER_HOST_FN bool is_by_columns(Index rows) const { return column_stride != 1 || (row_stride == 1 && rows > 1); }
  SINTER_HOST_FN void pack(Index rows, Index columns, Index width, R* panels) const {
    reader->pack(*this, rows, columns, width, panels);
  }
};

}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
