#pragma once

#include "sinter/cuda/row_steps.hpp"

// How the threads of the two row kernels load their part of a row, so that several loads of each are in flight.

namespace sinter::detail::cuda {

/// A thread holds this many 16-byte vectors of a row, and its neighbours the neighbouring ones.
inline constexpr int held_vectors = 8;
template <int Width>
inline constexpr int held_chunks = Width > 4 ? held_vectors / 2 : held_vectors;

/// A chunk is a thread's elements of one vector. Where fewer threads than a warp hold a row, each has at most two. So
/// the launch decides only where the second chunk is, and the others are at fixed distances, which cost no instruction.
inline constexpr int chunks_of_short_row = 2;

/// The columns from a thread's first chunk to another.
template <int Width>
SINTER_DEVICE_FN int column_of_chunk(int chunk, int of_second) {
  return chunk == 1 ? of_second : chunk * warp_size * Width;
}

/// The vector loads that a thread has in flight. Those of a single input land in the registers that then hold the row;
/// those of several need more; and a pass has its state and offsets to keep. With 1024 threads on a multiprocessor,
/// each number covers the latency of memory.
inline constexpr int loads_of_one_input = held_vectors;
inline constexpr int loads_of_several_inputs = 6;
inline constexpr int loads_of_a_pass = 4;

/// The vectors of one input that a thread has loaded ahead.
template <class T, int Width, int Size>
struct VectorQueue {
  SINTER_DEVICE_FN void load(int chunk, const char* start, int column) {
    vectors[chunk] = PackedVector<T, Width>::from(reinterpret_cast<const T*>(start) + column);
  }

  /// Loads the vectors that lie inside the row, of those that are `step` apart from `column` on.
  SINTER_DEVICE_FN void fill(const Slot& slot, Index offset, Index column, int step, Index length) {
    const T* next = reinterpret_cast<const T*>(slot.data) + offset + column;
    const int room = slot.is_wide ? at_most(length - Width - column, Size * step) : -1;
#pragma unroll
    for (int turn = 0; turn < Size; ++turn, next += step) {
      if (turn * step <= room && (turn > 0 || column >= 0)) vectors[turn] = PackedVector<T, Width>::from(next);
    }
  }

  /// Brings the next vector to the front. So a loop over turns need not be unrolled to name its registers, and its
  /// arithmetic is compiled once.
  SINTER_DEVICE_FN void move_up() {
#pragma unroll
    for (int turn = 1; turn < Size; ++turn) vectors[turn - 1] = vectors[turn];
  }

  PackedVector<T, Width> vectors[Size];
};

/// How many places to load at once, up to `most`, if each takes `inputs` loads and there is room for `loads`.
SINTER_FN constexpr int places_in_flight(int inputs, int loads, int most) {
  return inputs > loads ? 1 : inputs * most > loads ? loads / inputs : most;
}

/// A queue for the input in each of some slots.
template <class Tree, int Width, int Size, class Slots>
struct ReadAhead;
template <class Tree, int Width, int Size, int... I>
struct ReadAhead<Tree, Width, Size, Ints<I...>>
    : Item<I, VectorQueue<typename NodeAt<I, Tree>::stored, Width, Size>>... {
  SINTER_DEVICE_FN void load([[maybe_unused]] int chunk, [[maybe_unused]] char* const* starts,
                             [[maybe_unused]] int column) {
    (at<I>(*this).load(chunk, starts[I], column), ...);
  }
  SINTER_DEVICE_FN void fill([[maybe_unused]] const Slot* slots, [[maybe_unused]] const Index* offsets,
                             [[maybe_unused]] Index column, [[maybe_unused]] int step, [[maybe_unused]] Index length) {
    (at<I>(*this).fill(slots[I], offsets[I], column, step, length), ...);
  }
  SINTER_DEVICE_FN void move_up() { (at<I>(*this).move_up(), ...); }
};

}  // namespace sinter::detail::cuda
