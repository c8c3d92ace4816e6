#pragma once

#include "sinter/host/attention/loops.hpp"
#include "sinter/host/gemm/blocks.hpp"
#include "sinter/host/staging.hpp"

// Moving the matrices of an attention between their tensors and the cache, and multiplying them there by the
// micro-kernels of the GEMM.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::attending {

/// Room for a row in cache: whole blocks, and not a multiple of the cache's period.
constexpr Index padded_pitch(Index columns) {
  const Index pitch = dense::pad_to(columns, row_lanes);
  return pitch % (4 * row_lanes) == 0 ? pitch + row_lanes : pitch;
}

/// Cuts one Scratch into arrays. A first round with no memory adds up their sizes.
class Carver {
 public:
  explicit Carver(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

  template <class U>
  void take(U*& array, Index count) {
    array = memory_ == nullptr ? nullptr : reinterpret_cast<U*>(memory_ + bytes_);
    bytes_ += dense::pad_to(count * Index{sizeof(U)}, cache_line_bytes);
  }

  std::size_t bytes() const { return static_cast<std::size_t>(bytes_); }

 private:
  char* memory_;
  Index bytes_ = 0;
};

/// Some rows of an operand, from an offset on.
inline Grid rows_at(const Operand& operand, Index offset, Index row_stride) {
  return {operand.address() + offset * operand.element_size, row_stride, operand.strides[last_axis]};
}

/// Asks for some rows in the order of their addresses. Packing them transposed would wait for each line in turn.
inline void prefetch_rows(Grid matrix, Index rows, Index columns, Index element_size) {
  for (Index row = 0; matrix.column_stride == 1 && row < rows; ++row) {
    for (Index byte = 0; byte < columns * element_size; byte += cache_line_bytes)
      prefetch(address_of(matrix.data, row * matrix.row_stride * element_size + byte));
  }
}

inline namespace SINTER_HOST_LOOPS {

/// T is the element type of the tensors.
template <class T>
class Matrices {
 public:
  using R = Computed<T>;

  /// The width of a panel: two vectors, which every usual head width is a multiple of.
  Index strip() const { return 2 * kernels_.machine.lanes; }
  Index tile_rows() const { return kernels_.tiles[1].tall_rows; }

  /// Copies a matrix into panels of this width, or row by row where one panel is wide enough.
  [[gnu::noinline]] void pack(Grid from, Index rows, Index columns, Index width, R* to) const {
    if (from.column_stride == 1 || from.row_stride == 1) {
      const dense::StoredMatrix<R> matrix{from.data, from.row_stride, from.column_stride, &kernels_.reader};
      return matrix.pack(rows, columns, width, to);
    }
    const T* first = reinterpret_cast<const T*>(from.data);
    for (Index column = 0; column < padded(columns); ++column) {
      R* line = to + column / width * rows * width + column % width;
      for (Index row = 0; row < rows; ++row)
        line[row * width] = column < columns ? R(first[row * from.row_stride + column * from.column_stride]) : 0;
    }
  }

  dense::Panels<R> pack_panels(Grid from, Index rows, Index columns, R* to) const {
    pack(from, rows, columns, strip(), to);
    return {to, strip(), rows * strip()};
  }

  dense::Panels<R> pack_transposed(Grid from, Index rows, Index columns, R* to) const {
    prefetch_rows(from, rows, columns, sizeof(T));
    return pack_panels({from.data, from.column_stride, from.row_stride}, columns, rows, to);
  }

  dense::Panels<R> as_panels(const R* rows, Index pitch) const { return {rows, pitch, strip()}; }

  /// to = scale * a @ b, or `to` plus that. It writes whole vectors.
  [[gnu::noinline]] void multiply(R* to, Index pitch, bool adds, R scale, dense::Matrix<R> a, dense::Panels<R> b,
                                  Index rows, Index depth, Index columns) const {
    columns = padded(columns);
    if (depth == 0) {
      for (Index row = 0; !adds && row < rows; ++row)
        std::memset(to + row * pitch, 0, static_cast<std::size_t>(columns) * sizeof(R));
      return;
    }
    const dense::Output<R> out{to, pitch, adds ? to : nullptr, pitch, nullptr, scale, 1};
    const Index wide = columns & -strip();
    if (wide > 0) dense::multiply(kernels_.tiles[1], rows, {a, b, depth, wide, &out, 0, 0, kernels_.write_sums, {}});
    if (wide == columns) return;
    b.data += wide / strip() * b.panel_stride;
    dense::multiply(kernels_.tiles[0], rows, {a, b, depth, columns - wide, &out, 0, wide, kernels_.write_sums, {}});
  }

  /// to = scale * from + previous, in elements of type U, which is T or R.
  template <class U>
  [[gnu::noinline]] void write(Grid to, const R* from, Index pitch, Index rows, Index columns, R scale,
                               Grid previous = {}, GradientScale of_previous = {0, true}) const {
    U* first = reinterpret_cast<U*>(to.data);
    const U* addend = of_previous.is_uniform ? nullptr : reinterpret_cast<const U*>(previous.data);
    const auto factor = static_cast<R>(of_previous.factor);
    if (to.column_stride == 1 && (addend != nullptr ? previous.column_stride == 1 : factor == 0)) {
      const dense::Output<U> out{first, to.row_stride, addend, previous.row_stride, nullptr, scale, factor};
      return kernels_.template writer_of<U>()(from, pitch, out, {0, rows, 0, columns});
    }
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        const R before = addend != nullptr ? R(addend[row * previous.row_stride + column * previous.column_stride]) : 1;
        first[row * to.row_stride + column * to.column_stride] =
            U(scale * from[row * pitch + column] + factor * before);
      }
    }
  }

 private:
  Index padded(Index columns) const { return dense::pad_to(columns, kernels_.machine.lanes); }

  const dense::Kernels<T>& kernels_ = dense::best_kernels<T>();
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::attending
SINTER_STRICT_FLOAT_END
