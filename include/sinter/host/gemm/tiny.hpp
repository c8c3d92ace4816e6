#pragma once

// Batches of tiny matrices, such as rotations of 3 x 3. One call of a kernel takes many matrices, whose sums it leaves
// in a buffer for the epilogue.

#include "sinter/core/strict_float.hpp"
#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/map.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

/// The longest side of a tiny matrix.
inline constexpr Index tiny_side = 8;

/// Matrices that lie at even steps. Whole vectors can be read from each row of b.
template <class R>
struct TinyRun {
  Matrix<R> a;
  Matrix<R> b;
  Index a_step;
  Index b_step;
  Index count;
  Index m, k, n;
};

inline namespace SINTER_HOST_LOOPS {

/// A row of sums is one vector. Rows are stored n apart and in order, so each overwrites the excess of the one before.
/// With three Rows, that is all that a matrix has.
template <class R, int Width, int Rows>
struct MultiplyTiny {
  SINTER_HOST_FN static void run(const TinyRun<R>& given, R* sums) {
    using Lane = Simd<R, Width>;
    const TinyRun<R> run = given;
    for (Index matrix = 0; matrix < run.count; ++matrix, sums += run.m * run.n) {
      const R* a = run.a.data + matrix * run.a_step;
      const R* b = run.b.data + matrix * run.b_step;
      Index row = 0;
      do {
        typename Lane::Vector sum[Rows] = {};
        Index i = 0;
        do {
          typename Lane::Vector b_row;
          Lane::load(b_row, b + i * run.b.row_stride);
          SINTER_UNROLL(4)
          for (int r = 0; r < Rows; ++r) {  // A short strip repeats its last row.
            sum[r] += b_row * a[smaller(row + r, run.m - 1) * run.a.row_stride + i * run.a.column_stride];
          }
        } while (++i < run.k);
        SINTER_UNROLL(4)
        for (int r = 0; r < Rows; ++r) Lane::store(sums + (row + r) * run.n, sum[r]);
      } while (Rows > 3 && (row += Rows) < run.m);
    }
  }
};

template <class R>
class TinyProducts {
 public:
  static bool suits(const GemmCall& call) {
    return call.batch_rank > 0 && call.m <= tiny_side && call.k <= tiny_side && call.n <= tiny_side;
  }

  TinyProducts(const Kernels<R>& kernels, const GemmCall& call)
      : call_(call), write_(kernels.write_block), last_(call.batch_rank - 1), run_length_(call.batch_shape[last_]) {
    const auto is_packed = [&](const Matrices& x) {
      return x.row_stride == call.n && x.batch_strides[last_] == call.m * call.n;
    };
    is_one_row_ = call.bias == nullptr && is_packed(call.d) && (call.beta == 0 || is_packed(call.c));
    multiply_ = &run_baseline<MultiplyTiny<R, tiny_side, 4>, const TinyRun<R>&, R*>;
    if constexpr (has_clones) {
      if (isa() == Isa::baseline) return;
      multiply_ = call.n > 4   ? &run_avx2<MultiplyTiny<R, tiny_side, 4>, const TinyRun<R>&, R*>
                  : call.m > 3 ? &run_avx2<MultiplyTiny<R, 4, 4>, const TinyRun<R>&, R*>
                               : &run_avx2<MultiplyTiny<R, 4, 3>, const TinyRun<R>&, R*>;
    }
  }

  void run() const {
    const Index pieces_in_run = divide_up(run_length_, piece_matrices);
    for_each_piece(call_.batch_count() / run_length_ * pieces_in_run, piece_matrices * call_.m * call_.k * 4,
                   [&](Index piece) {
                     const Index skipped = piece % pieces_in_run * piece_matrices;
                     run_piece(piece / pieces_in_run * run_length_ + skipped, run_length_ - skipped);
                   });
  }

 private:
  static constexpr Index piece_matrices = 64;
  /// With room for the excess of the last strip.
  static constexpr Index buffer_elements = (piece_matrices + 1) * tiny_side * tiny_side;

  /// `remaining` matrices of the run start at `first`.
  void run_piece(Index first, Index remaining) const {
    const BatchOffsets offsets(call_, first);
    const Matrices& a = call_.a;
    const Matrices& b = call_.b;
    TinyRun<R> run{{static_cast<const R*>(a.data) + offsets.a, a.row_stride, a.column_stride},
                   {static_cast<const R*>(b.data) + offsets.b, b.row_stride, b.column_stride},
                   a.batch_strides[last_],
                   b.batch_strides[last_],
                   smaller(piece_matrices, remaining),
                   call_.m,
                   call_.k,
                   call_.n};
    alignas(cache_line_bytes) R copies[buffer_elements];
    alignas(cache_line_bytes) R sums[buffer_elements];
    // A vector reaches past its row, and so there must be more of b after this piece.
    if (b.column_stride != 1 || (remaining - run.count) * run.b_step < tiny_side) copy_b(run, copies);
    multiply_(run, sums);
    const Index size = run.m * run.n;
    if (is_one_row_) return write_(sums, 0, output_of<R>(call_, offsets.c, offsets.d), {0, 1, 0, run.count * size});
    for (Index i = 0; i < run.count; ++i) {
      write_(sums + i * size, run.n,
             output_of<R>(call_, offsets.c + i * call_.c.batch_strides[last_],
                          offsets.d + i * call_.d.batch_strides[last_]),
             {0, run.m, 0, run.n});
    }
  }

  static void copy_b(TinyRun<R>& run, R* copies) {
    const Index count = run.b_step == 0 ? 1 : run.count;
    const Index size = run.k * run.n;
    for (Index cell = 0; cell < size; ++cell) {
      const R* from = run.b.from(cell / run.n, cell % run.n).data;
      for (Index i = 0; i < count; ++i) copies[i * size + cell] = from[i * run.b_step];
    }
    for (Index i = 0; i < tiny_side; ++i) copies[count * size + i] = 0;
    run.b = {copies, run.n, 1};
    run.b_step = run.b_step == 0 ? 0 : size;
  }

  const GemmCall& call_;
  void (*multiply_)(const TinyRun<R>&, R*);
  BlockWriter<R> write_;
  /// The last axis of the batch, and its size.
  int last_;
  Index run_length_;
  /// The results of neighbouring matrices can be written as one long row.
  bool is_one_row_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
