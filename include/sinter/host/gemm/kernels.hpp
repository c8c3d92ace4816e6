#pragma once

// The table of matrix-product kernels for each instruction set.

#include "sinter/host/gemm/gemv.hpp"
#include "sinter/host/gemm/output.hpp"
#include "sinter/host/gemm/pack.hpp"
#include "sinter/host/gemm/several_rows.hpp"
#include "sinter/host/gemm/stored.hpp"
#include "sinter/host/gemm/tiles.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/isa.hpp"

namespace sinter::detail::host::dense {

/// The shape of the tile whose sums fill one instruction set's registers.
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
/// The height of the tiles for the rows that are left over after the tall tiles.
inline constexpr int short_tile_rows = 4;

/// What planning needs to know of the element type and the instruction set.
struct Machine {
  Index lanes;
  Index tile_columns;
  /// The size of one sum, which is a float for 16-bit elements.
  Index element_bytes;
  bool is_16_bit;
  /// How many neighbours along k the tiles take as one word, of the size of a sum.
  Index word_elements = 1;
  /// Only the tiles multiply rightly, and they tell left from right.
  bool needs_tiles_in_order = false;
  /// In words, or 0 where it follows L1.
  Index pass_depth = 0;
  Index row_granule = tuning::row_granule;
};

/// The micro-kernels of one width.
template <class R>
struct TileKernels {
  using Function = void (*)(const TileProduct<R>& product, Index first_row, Index end_row);
  Function tall_tiles = nullptr;
  /// The kernel for short tiles. It is null for tiles one vector wide, where so few sums would only wait for each
  /// other.
  Function short_tiles = nullptr;
  int tall_rows = 0;
};

/// The loops that make words of two bfloat16.
struct Pairing {
  using Interleave = void (*)(const void* from, Index from_stride, Index rows, Index columns, float* to,
                              Index to_stride);
  Interleave interleave_stored;
  Interleave interleave_floats;
  void (*pair_neighbours)(const float* from, Index count, float* to);
};

/// What `GemmCall::a_cast` and `b_cast` point to.
template <class R>
struct CastReaders {
  Reader<R> for_isa[3];
};

/// The kernels that depend on the instruction set. The loops that call them are compiled only once.
template <class T>
struct Kernels {
  using R = Computed<T>;

  template <class D>
  BlockWriter<D> writer_of() const {
    if constexpr (std::same_as<D, T>) {
      return write_block;
    } else {
      return write_sums;
    }
  }

  /// The reader of an operand that is stored as T, or else has this cast.
  const Reader<R>& reader_for(const void* cast) const {
    return cast == nullptr ? reader : static_cast<const CastReaders<R>*>(cast)->for_isa[static_cast<int>(target)];
  }

  Isa target;
  Geometry geometry;
  Machine machine;
  /// `tiles[n - 1]` holds the kernels for tiles that are n vectors wide.
  TileKernels<R> tiles[max_tile_vectors];
  Reader<R> reader;
  /// It only packs, and takes elements of the size of a sum as they are.
  Reader<R> sums_reader;
  /// Null unless the tiles take words of two elements.
  const Pairing* pairing = nullptr;
  BlockWriter<T> write_block;
  BlockWriter<R> write_sums;
};

inline namespace SINTER_HOST_LOOPS {

template <Isa Target, class Loop, class... Args>
constexpr void compile_into(void (*&function)(Args...)) {
  if constexpr (Target == Isa::avx512) {
    function = &run_avx512<Loop, Args...>;
  } else if constexpr (Target == Isa::avx2) {
    function = &run_avx2<Loop, Args...>;
  } else {
    static_assert(Target == Isa::baseline, "sinter: this instruction set has no entry point; add it to compile_into");
    function = &run_baseline<Loop, Args...>;
  }
}

template <Isa Target, int Lanes, int Rows, int Vectors, class Step = MultiplyAdd, class R>
constexpr void compile_tiles(TileKernels<R> (&tiles)[max_tile_vectors]) {
  tiles[Vectors - 1].tall_rows = Rows;
  compile_into<Target, MultiplyTiles<R, Lanes, Rows, Vectors, Step>>(tiles[Vectors - 1].tall_tiles);
  if constexpr (Vectors > 1) {
    compile_into<Target, MultiplyTiles<R, Lanes, short_tile_rows, Vectors, Step>>(tiles[Vectors - 1].short_tiles);
    compile_tiles<Target, Lanes, edge_tile_rows, Vectors - 1, Step>(tiles);
  }
}

template <class T, Isa Target, int Lanes, class R>
constexpr void add_several_rows(Reader<R>& reader) {
  compile_into<Target, DotColumnsForRows<T, R, Lanes, 2>>(reader.for_pairs.dot_columns);
  compile_into<Target, DotColumnsForRows<T, R, Lanes, 4>>(reader.for_fours.dot_columns);
  if constexpr (!std::same_as<T, R>) {
    compile_into<Target, AddRowsForRows<T, R, Lanes, 2>>(reader.for_pairs.add_rows);
    compile_into<Target, AddRowsForRows<T, R, Lanes, 4>>(reader.for_fours.add_rows);
  }
}

template <class T, class R, Isa Target, int Lanes>
constexpr Reader<R> compile_reader() {
  Reader<R> reader{};
  reader.element_bytes = sizeof(T);
  reader.converts = !std::same_as<T, R>;
  compile_into<Target, PackPanels<T, R, Lanes>>(reader.pack);
  compile_into<Target, DotColumns<T, R, Lanes>>(reader.dot_columns);
  compile_into<Target, AddRows<T, R, Lanes>>(reader.add_rows);
  if constexpr (std::same_as<R, float> && (Half<T> || (std::same_as<T, R> && Target != Isa::baseline)))
    add_several_rows<T, Target, Lanes>(reader);
  return reader;
}

template <class T, Isa Target, const Geometry& Tile>
constexpr Kernels<T> compile_kernels() {
  constexpr int lanes = Tile.vector_bytes / sizeof(Computed<T>);
  Kernels<T> kernels{};
  kernels.target = Target;
  kernels.geometry = Tile;
  kernels.machine = {lanes, Index{lanes} * Tile.vectors, sizeof(Computed<T>), Half<T>};
  compile_tiles<Target, lanes, Tile.rows, Tile.vectors>(kernels.tiles);
  kernels.reader = compile_reader<T, Computed<T>, Target, lanes>();
  kernels.sums_reader.element_bytes = sizeof(Computed<T>);
  compile_into<Target, PackPanels<Computed<T>, Computed<T>, lanes>>(kernels.sums_reader.pack);
  compile_into<Target, WriteBlock<T, lanes>>(kernels.write_block);
  compile_into<Target, WriteBlock<Computed<T>, lanes>>(kernels.write_sums);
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
