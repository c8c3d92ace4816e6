#pragma once

#include "sinter/host/readers.hpp"

// The loops of a scan. They work on buffers, so they are compiled once for each reducer, whatever the maps around it.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// A piece of some lines, in buffers whose rows are `pitch` elements apart. Each line is a row of the buffers, or with
/// `goes_down` a column.
struct ScanPiece {
  Index rows;
  Index columns;
  Index pitch;
  bool goes_down;

  Index lines() const { return goes_down ? columns : rows; }
};

struct ScanKernel {
  /// Writes the state after each value, counted from the start of the piece.
  Clones<void(const ScanPiece*, const void* values, void* states)> scan;
  /// Writes the results, given the state of each line before the piece.
  Clones<void(const ScanPiece*, const void* before, const void* states, void* results)> finish;
  /// Sets the states of some lines to that of no values.
  void (*clear)(void* states, Index lines);
  /// Writes the state of each line after the piece.
  void (*carry)(const ScanPiece&, const void* before, const void* states, void* after);
  int value_size;
  int state_size;
  int result_size;
};

inline namespace SINTER_HOST_LOOPS {

template <class Reducer, class T>
struct ScanLoops {
  using State = typename Reducer::State;
  using Result = typename Reducer::type;

  /// Along a row, runs of this many values are scanned apart. Their chains of additions then overlap in the processor,
  /// and float sums stay accurate.
  static constexpr Index run_length = 16;

  /// Calls `step(i)` for independent i below `count`.
  template <class Step>
  SINTER_HOST_FN static void for_lanes(Index count, const Step& step) {
    const Index in_vectors = count & ~Index{15};  // g++ -O2 vectorises only a loop that leaves no rest
    SINTER_SIMD_LOOP
    for (Index i = 0; i < in_vectors; ++i) step(i);
    for (Index i = in_vectors; i < count; ++i) step(i);
  }

  SINTER_HOST_FN static void scan_along(const Raw<T>* values, State* states, Index count) {
    State before = Reducer::identity();
    for (Index first = 0; first < count; first += run_length) {
      const Index end = smaller(first + run_length, count);
      State run = Reducer::identity();
      for (Index i = first; i < end; ++i) {
        run = Reducer::add(run, static_cast<T>(values[i]));
        states[i] = Reducer::merge(before, run);
      }
      before = Reducer::merge(before, run);
    }
  }

  struct Scan {
    SINTER_HOST_FN static void run(const ScanPiece* piece, const void* all_values, void* all_states) {
      const auto [rows, columns, pitch, goes_down] = *piece;
      const auto* values = static_cast<const Raw<T>*>(all_values);
      auto* states = static_cast<State*>(all_states);
      if (goes_down) clear(states, columns);
      for (Index row = 0; row < rows; ++row, values += pitch, states += pitch) {
        if (goes_down) {
          const State* above = row == 0 ? states : states - pitch;
          for_lanes(columns, [=](Index i) { states[i] = Reducer::add(above[i], static_cast<T>(values[i])); });
        } else {
          scan_along(values, states, columns);
        }
      }
    }
  };

  struct Finish {
    SINTER_HOST_FN static void run(const ScanPiece* piece, const void* all_before, const void* all_states,
                                   void* all_results) {
      const auto [rows, columns, pitch, goes_down] = *piece;
      const auto* before = static_cast<const State*>(all_before);
      const auto* states = static_cast<const State*>(all_states);
      auto* results = static_cast<Result*>(all_results);
      for (Index row = 0; row < rows; ++row, states += pitch, results += pitch) {
        if (goes_down) {
          for_lanes(columns, [=](Index i) { results[i] = Reducer::finish(Reducer::merge(before[i], states[i]), 0); });
        } else {
          const State start = before[row];
          for_lanes(columns, [=](Index i) { results[i] = Reducer::finish(Reducer::merge(start, states[i]), 0); });
        }
      }
    }
  };

  static void clear(void* states, Index lines) {
    for (Index line = 0; line < lines; ++line) static_cast<State*>(states)[line] = Reducer::identity();
  }

  static void carry(const ScanPiece& piece, const void* before, const void* states, void* after) {
    const State* last =
        static_cast<const State*>(states) + (piece.goes_down ? (piece.rows - 1) * piece.pitch : piece.columns - 1);
    const Index step = piece.goes_down ? 1 : piece.pitch;
    for (Index line = 0; line < piece.lines(); ++line) {
      static_cast<State*>(after)[line] = Reducer::merge(static_cast<const State*>(before)[line], last[line * step]);
    }
  }
};

template <class Reducer, class T, class Loops = ScanLoops<Reducer, T>>
inline constexpr ScanKernel scan_kernel{
    clones_of<typename Loops::Scan>, clones_of<typename Loops::Finish>, &Loops::clear, &Loops::carry, sizeof(T),
    sizeof(typename Loops::State),   sizeof(typename Loops::Result)};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
