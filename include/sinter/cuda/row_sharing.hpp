#pragma once

#include "sinter/cuda/collective.hpp"

// A few long rows are cut into pieces, and each pass over each piece is a block of its own, all in one launch. A block
// merges the states that the passes before its own left for the row, makes its pass, and ends.
//
// Blocks draw their jobs from a counter as they start, earlier passes first. So a block only ever waits for blocks that
// are already running, however few the GPU holds at once and in whatever order it starts them.

namespace sinter::detail::cuda {

inline constexpr int most_row_threads = 1024;
/// A waiting block sleeps this long between looks, which is short beside a pass and keeps it off the memory system.
inline constexpr unsigned poll_nanoseconds = 100;

struct RowSharing {
  SINTER_DEVICE_FN bool is_on() const { return tickets != nullptr; }

  Divisor pieces;
  Divisor rows;
  /// One for each distinct fold, and then one for the results.
  int passes;
  /// The jobs drawn, and then for each row the blocks that are done.
  unsigned* tickets;
  char* partials;
};

struct RowJob {
  int row = 0;
  int piece = 0;
  int pass = 0;
};

/// A block's job lives in shared memory, as the kernel has no registers to spare.
SINTER_DEVICE_FN RowJob& job_of_block() { return *static_cast<RowJob*>(shared_memory<sizeof(RowJob)>()); }

/// The last block of a row leaves its ticket at zero. By then none waits for it.
SINTER_DEVICE_FN void count_as_done(const RowSharing& sharing, RowJob job) {
  atomicInc(sharing.tickets + 1 + job.row, static_cast<unsigned>(sharing.passes * sharing.pieces.value) - 1);
}

/// Sets this block's job, and waits until all earlier passes over its row are done.
SINTER_DEVICE_FN void draw_job(const RowSharing& sharing) {
  if (threadIdx.x == 0) {
    Index number = atomicInc(sharing.tickets, gridDim.x - 1);
    RowJob drawn;
    drawn.piece = static_cast<int>(sharing.pieces.split(number));
    drawn.row = static_cast<int>(sharing.rows.split(number));
    drawn.pass = static_cast<int>(number);
    const volatile unsigned* done = sharing.tickets + 1 + drawn.row;
    while (number > 0 && *done < number * sharing.pieces.value) __nanosleep(poll_nanoseconds);
    __threadfence();
    if (drawn.pass == sharing.passes - 1) count_as_done(sharing, drawn);
    job_of_block() = drawn;
  }
  __syncthreads();
}

template <class State>
SINTER_DEVICE_FN State* states_of_pieces(const RowSharing& sharing, int row, int pass) {
  const auto pieces = static_cast<int>(sharing.pieces.value);
  return reinterpret_cast<State*>(sharing.partials + (row * sharing.passes + pass) * pieces * largest_state);
}

/// Leaves the state of this block's piece for the later passes.
template <class State>
SINTER_DEVICE_FN void hand_on(const State& state, const RowSharing& sharing, RowJob job) {
  if (threadIdx.x != 0) return;
  states_of_pieces<State>(sharing, job.row, job.pass)[job.piece] = state;
  __threadfence();
  count_as_done(sharing, job);
}

/// This thread's share of the states that an earlier pass left. Every block takes them in the same order.
template <class Reducer, class State = typename Reducer::State>
SINTER_DEVICE_FN State take_over(const RowSharing& sharing, int row, int pass) {
  const State* states = states_of_pieces<State>(sharing, row, pass);
  State state = Reducer::identity();
#pragma unroll 1
  for (int piece = static_cast<int>(threadIdx.x); piece < static_cast<int>(sharing.pieces.value);
       piece += block_threads)
    state = Reducer::merge(state, load_fresh(states[piece], CountTo<State::size>{}));
  return state;
}

/// How many pieces to cut each row into: 1 unless the rows leave multiprocessors idle, and are so long that the widest
/// block would take longer over a pass than blocks take to hand it on.
inline Index pieces_of_row(Index rows, Index vectors, int passes) {
  constexpr Index fewest_turns = 4;  // of a block over its piece
  if (2 * rows > plenty_of_blocks || vectors <= fewest_turns * most_row_threads) return 1;
  const Index room = static_cast<Index>(workspace_bytes(0)) / (rows * passes * largest_state);
  const Index wanted = smaller(plenty_of_blocks / rows, vectors / (fewest_turns * block_threads));
  return smaller(wanted, room);
}

}  // namespace sinter::detail::cuda
