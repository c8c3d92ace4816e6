#pragma once

#include "sinter/host/gemm/simd.hpp"

namespace sinter::detail::host::dense {

/// Where sums go, and what happens to them on the way: d = relu(alpha * sum + bias + beta * c).
template <class T>
struct Output {
  T* d;
  Index d_stride;
  /// Null where there is none, as is the bias.
  const T* c = nullptr;
  Index c_stride = 0;
  const T* bias = nullptr;
  Computed<T> alpha = 1;
  Computed<T> beta = 0;
  bool relu = false;

  SINTER_HOST_FN Output from(Index row, Index column) const {
    Output moved = *this;
    moved.d += row * d_stride + column;
    if (c != nullptr) moved.c += row * c_stride + column;
    if (bias != nullptr) moved.bias += column;
    return moved;
  }

  /// For one of several passes along k, whose sums gather in d.
  SINTER_HOST_FN Output for_pass(bool first, bool last) const {
    Output pass = first ? *this : Output{d, d_stride, d, d_stride, nullptr, alpha, 1};
    pass.relu = relu && last;
    return pass;
  }
};

inline namespace SINTER_HOST_LOOPS {

/// Writes Rows x Vectors vectors of sums at (row, column). Each statement can fuse into a multiply-add in only one
/// way, so an element's bits do not depend on the shape of the tile that it falls in.
template <int Lanes, int Rows, int Vectors, class T, class Vector>
SINTER_HOST_FN void write_tile(Vector (&sums)[Rows][Vectors], const Output<T>& out, Index row, Index column) {
  using Lane = Simd<Computed<T>, Lanes>;
  if (out.bias != nullptr || out.alpha != 1) {
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      Vector bias = {};
      if (out.bias != nullptr) Lane::load(bias, out.bias + column + v * Lanes);
      SINTER_UNROLL(12)
      for (int r = 0; r < Rows; ++r) sums[r][v] = sums[r][v] * out.alpha + bias;
    }
  }
  if (out.c != nullptr) {
    const T* c = out.c + row * out.c_stride + column;
    SINTER_UNROLL(12)
    for (int r = 0; r < Rows; ++r, c += out.c_stride) {
      SINTER_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        Vector addend;
        Lane::load(addend, c + v * Lanes);
        sums[r][v] = addend * out.beta + sums[r][v];
      }
    }
  }
  if (out.relu) {
    const Vector zero = {};
    SINTER_UNROLL(32)
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = sum < zero ? zero : sum;
    }
  }
  const Index stride = out.d_stride;
  T* d = out.d + row * stride + column;
  SINTER_UNROLL(12)
  for (int r = 0; r < Rows; ++r, d += stride) {
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) Lane::store(d + v * Lanes, sums[r][v]);
  }
}

/// Writes a block of sums of any size from memory.
template <class T, int Lanes>
struct WriteBlock {
  using R = Computed<T>;

  struct Columns {
    template <int Width>
    SINTER_HOST_FN static void run(Index column, const R* sums, Index stride, Index first_row, Index end_row,
                                   const Output<T>& out) {
      for (Index row = first_row; row < end_row; ++row) {
        typename Simd<R, Width>::Vector sum[1][1];
        Simd<R, Width>::load(sum[0][0], sums + row * stride + column);
        write_tile<Width>(sum, out, row, column);
      }
    }
  };

  SINTER_HOST_FN static void run(const R* sums, Index stride, Index rows, Index columns, const Output<T>& output) {
    constexpr Index band = 8;
    const Output<T> out = output;  // a copy, which the stores cannot alias
    for (Index row = 0; row < rows; row += band) {
      cover_columns<Columns, Lanes>(0, columns, sums, stride, row, smaller(row + band, rows), out);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
