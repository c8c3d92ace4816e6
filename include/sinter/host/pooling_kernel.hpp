#pragma once

#include "sinter/host/fold_kernel.hpp"
#include "sinter/ops/pooling.hpp"

// The loop of pooling. It works on buffers, so it is compiled once for each reducer, whatever the maps around it.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// Lanes go across this many planes: a cache line of floats.
inline constexpr int pool_lanes = 16;

/// One window along one axis.
struct PoolWindow {
  CellRange cells;
  Index counted_cells;
};

/// Some rows of results of a few planes. In its buffers the planes' values at one position are neighbours. The loop
/// always moves `pool_lanes` of them, so each buffer needs that much room after its end.
struct PoolPiece {
  const PoolWindows* windows;
  /// All windows of a row.
  const PoolWindow* columns;
  Index planes;
  CellRange result_rows;
  /// The row of the input at which the values begin.
  Index first_row;
};

struct PoolKernel {
  /// A value that is a Pack has a buffer for each member.
  static constexpr int most_members = 2;

  Clones<void(const PoolPiece*, const Stream* values, void* results)> fold;
  int member_count;
  int member_sizes[most_members];
  int result_size;
};

inline namespace SINTER_HOST_LOOPS {

template <class Reducer, class Value, class Members = AsPack<Value>, class Positions = CountTo<Members::size>>
struct PoolLoop;
template <class Reducer, class Value, class... Members, int... I>
struct PoolLoop<Reducer, Value, Pack<Members...>, Ints<I...>> {
  using States = LaneStates<Reducer, pool_lanes>;
  using Buffers = Pack<const Members*...>;

  SINTER_HOST_FN static void run(const PoolPiece* given, const Stream* values, void* all_results) {
    const PoolPiece piece = *given;
    const PoolWindows windows = *piece.windows;
    const Buffers buffers = pack(reinterpret_cast<const Members*>(values[I].data)...);
    auto* results = static_cast<typename Reducer::type*>(all_results);
    for (Index row = piece.result_rows.begin; row < piece.result_rows.end; ++row) {
      const CellRange rows = windows.rows.cells(row);
      const Index counted_rows = windows.rows.counted_cells(row);
      for (Index column = 0; column < windows.columns.count; ++column, results += piece.planes) {
        const PoolWindow& window = piece.columns[column];
        const auto to = static_cast<std::int32_t>(row * windows.columns.count + column);
        States total;
        fold_window(total, piece, buffers, windows.columns.length, rows, window.cells, to);
        const Index count = counted_rows * window.counted_cells;
        SINTER_SIMD_LOOP
        SINTER_UNROLL_VECTORS(4)
        for (int lane = 0; lane < pool_lanes; ++lane) results[lane] = Reducer::finish(total.get(lane), count);
      }
    }
  }

  static constexpr PoolKernel kernel() {
    return {clones_of<PoolLoop>, sizeof...(Members), {sizeof(Members)...}, sizeof(typename Reducer::type)};
  }

 private:
  /// Each row of a sum is added up by itself, so that the mean of a large plane stays accurate.
  static constexpr bool sums_rows_apart = std::derived_from<Reducer, Mean<Value>>;

  /// States are never copied whole, which g++ would do in half vectors that the next load must wait for.
  SINTER_HOST_FN static void fold_window(States& total, const PoolPiece& piece, Buffers buffers, Index width,
                                         CellRange rows, CellRange columns, std::int32_t to) {
    clear(total);
    for (Index row = rows.begin; row < rows.end; ++row) {
      States of_row;
      States& states = sums_rows_apart ? of_row : total;
      if constexpr (sums_rows_apart) clear(of_row);
      Index offset = ((row - piece.first_row) * width + columns.begin) * piece.planes;
      for (Index column = columns.begin; column < columns.end; ++column, offset += piece.planes) {
        const Tap tap{static_cast<std::int32_t>(row * width + column), to};
        SINTER_SIMD_LOOP
        SINTER_UNROLL_VECTORS(4)
        for (int lane = 0; lane < pool_lanes; ++lane)
          states.set(lane, add_tap<Reducer>(states.get(lane), value_at(buffers, offset + lane), tap));
      }
      if constexpr (sums_rows_apart) {
        SINTER_SIMD_LOOP
        SINTER_UNROLL_VECTORS(4)
        for (int lane = 0; lane < pool_lanes; ++lane)
          total.set(lane, Reducer::merge(total.get(lane), of_row.get(lane)));
      }
    }
  }

  SINTER_HOST_FN static void clear(States& states) {
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(4)
    for (int lane = 0; lane < pool_lanes; ++lane) states.set(lane, Reducer::identity());
  }

  SINTER_HOST_FN static Value value_at(Buffers buffers, Index offset) {
    if constexpr (is_pack<Value>) {
      return pack(at<I>(buffers)[offset]...);
    } else {
      return at<0>(buffers)[offset];
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
