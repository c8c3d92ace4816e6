#pragma once

#include "sinter/host/gemm/gemv.hpp"
#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/pack.hpp"
#include "sinter/host/gemm/tiles.hpp"
#include "sinter/host/isa.hpp"

namespace sinter::detail::host::dense {

/// The tiles that fill one instruction set's registers.
struct Geometry {
  int vector_bytes;
  int rows;
  int vectors;
};

inline constexpr Geometry avx512_geometry{64, 8, 3};
inline constexpr Geometry avx2_geometry{32, 6, 2};
#ifdef __aarch64__
inline constexpr Geometry baseline_geometry{16, 8, 3};
#else
inline constexpr Geometry baseline_geometry{16, 4, 2};
#endif

inline constexpr int max_tile_vectors = 3;
/// The tiles at the right edge are narrower, and so can be this tall.
inline constexpr int edge_tile_rows = 8;
/// The tiles that take the rows which the tall ones leave.
inline constexpr int short_tile_rows = 4;

/// What planning needs to know of the element type and the instruction set.
struct Machine {
  Index lanes;

  Index tile_columns;
  /// Of a sum.
  Index element_bytes;
  /// The elements are 16-bit, so the kernels can neither read nor write them where they lie.
  bool converts;
};

/// The micro-kernels of one width.
template <class R>
struct TileKernels {
  using Function = void (*)(const TileProduct<R>& product, Index first_row, Index end_row);
  Function tall = nullptr;
  /// Null for a single vector, where so few sums would only wait for each other.
  Function low = nullptr;
  int tall_rows = 0;
};

/// All that depends on the instruction set. The loops around these are compiled once.
template <class T>
struct Kernels {
  using R = Computed<T>;
  using VectorProduct = void (*)(const R* x, const Matrix<T>& matrix, Index depth, Index columns, R* sums);

  Geometry geometry;
  Machine machine;
  /// By the number of vectors, less one.
  TileKernels<R> tiles[max_tile_vectors];
  void (*pack)(const Matrix<T>& matrix, Index rows, Index columns, Index width, R* panels);
  BlockWriter<T> write_block;
  BlockWriter<R> write_sums;
  VectorProduct dot_columns;
  VectorProduct add_rows;
};

inline namespace SINTER_HOST_LOOPS {

template <Isa Target, class Loop, class... Args>
constexpr void compile_into(void (*&function)(Args...)) {
  if constexpr (Target == Isa::avx512) {
    function = &run_avx512<Loop, Args...>;
  } else if constexpr (Target == Isa::avx2) {
    function = &run_avx2<Loop, Args...>;
  } else {
    function = &run_baseline<Loop, Args...>;
  }
}

template <Isa Target, int Lanes, int Rows, int Vectors, class R>
constexpr void compile_tiles(TileKernels<R> (&tiles)[max_tile_vectors]) {
  tiles[Vectors - 1].tall_rows = Rows;
  compile_into<Target, MultiplyTiles<R, Lanes, Rows, Vectors>>(tiles[Vectors - 1].tall);
  if constexpr (Vectors > 1) {
    compile_into<Target, MultiplyTiles<R, Lanes, short_tile_rows, Vectors>>(tiles[Vectors - 1].low);
    compile_tiles<Target, Lanes, edge_tile_rows, Vectors - 1>(tiles);
  }
}

template <class T, Isa Target, const Geometry& Tile>
constexpr Kernels<T> compile_kernels() {
  constexpr int lanes = Tile.vector_bytes / sizeof(Computed<T>);
  Kernels<T> kernels{};
  kernels.geometry = Tile;
  kernels.machine = {lanes, Index{lanes} * Tile.vectors, sizeof(Computed<T>), Half<T>};
  compile_tiles<Target, lanes, Tile.rows, Tile.vectors>(kernels.tiles);
  compile_into<Target, PackPanels<T, lanes>>(kernels.pack);
  compile_into<Target, WriteBlock<T, lanes>>(kernels.write_block);
  compile_into<Target, WriteBlock<Computed<T>, lanes>>(kernels.write_sums);
  compile_into<Target, DotColumns<T, lanes>>(kernels.dot_columns);
  compile_into<Target, AddRows<T, lanes>>(kernels.add_rows);
  return kernels;
}

template <class T, Isa Target, const Geometry& Tile>
inline constexpr Kernels<T> kernels_for = compile_kernels<T, Target, Tile>();

template <class T>
const Kernels<T>& best_kernels() {
  [[maybe_unused]] const Isa chosen = isa();
  if constexpr (has_clones) {
    if (chosen == Isa::avx512) return kernels_for<T, Isa::avx512, avx512_geometry>;
    if (chosen == Isa::avx2) return kernels_for<T, Isa::avx2, avx2_geometry>;
  }
  return kernels_for<T, Isa::baseline, baseline_geometry>;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
