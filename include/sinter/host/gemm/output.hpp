#pragma once

// The epilogue of a matrix product: scaling, bias, addend and ReLU, applied as the sums are stored.

#include "sinter/core/math/rounding.hpp"
#include "sinter/host/gemm/simd.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// Where sums go, and what happens to them on the way: d = relu(alpha * sum + bias + beta * c).
template <class T>
struct Output {
  T* d;
  Index d_stride;
  /// `c` and `bias` are null where the product has none.
  const T* c = nullptr;
  Index c_stride = 0;
  const T* bias = nullptr;
  Computed<T> alpha = 1;
  Computed<T> beta = 0;
  bool relu = false;

  SINTER_HOST_FN bool scales_or_adds() const { return alpha != 1 || c != nullptr; }

  /// Returns the epilogue for one of several passes along k, whose sums gather in d.
  SINTER_HOST_FN Output for_pass(bool first, bool last) const {
    if (first) return {d, d_stride, c, c_stride, bias, alpha, beta, relu && last};
    return {d, d_stride, d, d_stride, nullptr, alpha, 1, relu && last};
  }
};

template <class T>
using BlockWriter = void (*)(const Computed<T>* sums, Index stride, const Output<T>& out, const Block& block);

inline namespace SINTER_HOST_LOOPS {

/// Writes Rows x Vectors vectors of sums at (row, column). Each scaled term rounds by itself, as in math::product,
/// since its factor is an operation of the user's. So an element's bits do not depend on the tile that it falls in.
template <int Lanes, int Rows, int Vectors, class T, class Vector>
SINTER_HOST_FN void write_tile(Vector (&sums)[Rows][Vectors], const Output<T>& out, Index row, Index column) {
  using Lane = Simd<Computed<T>, Lanes>;
  Computed<T> zero_that_rounds = 0;
  if constexpr (Real<T>) zero_that_rounds = math::opaque_zero<Computed<T>>();
  if (out.alpha != 1) {
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = sum * out.alpha + zero_that_rounds;
    }
  }
  if (out.bias != nullptr) {
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      Vector bias;
      Lane::load(bias, out.bias + column + v * Lanes);
      SINTER_UNROLL(8)
      for (int r = 0; r < Rows; ++r) sums[r][v] += bias;
    }
  }
  if (out.c != nullptr) {
    const T* c = out.c + row * out.c_stride + column;
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector addend;
      Lane::load(addend, c + i / Vectors * out.c_stride + i % Vectors * Lanes);
      sums[i / Vectors][i % Vectors] += addend * out.beta + zero_that_rounds;
    }
  }
  if (out.relu) {
    const Vector zero = {};
    SINTER_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = sum < zero ? zero : sum;
    }
  }
  const Index stride = out.d_stride;
  T* d = out.d + row * stride + column;
  SINTER_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) {
    Lane::store(d + i / Vectors * stride + i % Vectors * Lanes, sums[i / Vectors][i % Vectors]);
  }
}

/// Writes a block of sums of any size from memory.
template <class T, int Lanes>
struct WriteBlock {
  using R = Computed<T>;

  SINTER_HOST_FN static void run(const R* sums, Index stride, const Output<T>& out, const Block& block) {
    const Index column = block.column;
    const Index whole = block.columns & -Lanes;
    for (Index row = 0; whole > 0 && row < block.rows; ++row) {
      for (Index j = 0; j < whole; j += Lanes) write<Lanes>(sums + row * stride + j, out, block.row + row, column + j);
    }
    cover_remainder<WriteBlock, Lanes / 2>(whole, block.columns, sums, stride, out, block);
  }

  template <int Width>
  SINTER_HOST_FN static void run_columns(Index j, const R* sums, Index stride, const Output<T>& out,
                                         const Block& block) {
    const Index end = block.row + block.rows;
    const Index column = block.column + j;
    for (Index row = block.row; row < end; ++row, j += stride) write<Width>(sums + j, out, row, column);
  }

 private:
  template <int Width>
  SINTER_HOST_FN static void write(const R* sums, const Output<T>& out, Index row, Index column) {
    typename Simd<R, Width>::Vector sum[1][1];
    Simd<R, Width>::load(sum[0][0], sums);
    write_tile<Width>(sum, out, row, column);
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
