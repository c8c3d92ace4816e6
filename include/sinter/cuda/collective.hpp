#pragma once

#include "sinter/cuda/indexing.hpp"

// Merging the states of a reducer between threads.

namespace sinter::detail::cuda {

/// The largest state of a reducer, in bytes: the three doubles of a variance.
inline constexpr int largest_state = 24;

template <class T>
SINTER_DEVICE_FN T exchange_field(T value, int distance) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), distance));
  } else {
    return __shfl_xor_sync(~0U, value, distance);
  }
}

template <class... Fields, int... I>
SINTER_DEVICE_FN Pack<Fields...> exchange_fields(const Pack<Fields...>& state, int distance, Ints<I...> /*fields*/) {
  return {{{exchange_field(at<I>(state), distance)}...}};
}

/// All reducers share one array, since a kernel has 48 KiB, and a row stage may have many.
template <int Bytes>
SINTER_DEVICE_FN void* shared_memory() {
  __shared__ uint4 room[(Bytes + 15) / 16];
  return room;
}

/// Merges the states of a warp's threads whose numbers differ only in the bits from `low` up to before `high`. It is a
/// loop, for bits that are not known until the launch: unrolled, each would be compiled with a branch of its own.
template <class Reducer, class State>
SINTER_DEVICE_FN State merge_in_warp(State state, int low, int high) {
  const int end = 1 << at_most(high, warp_bits);
#pragma unroll 1
  for (int distance = 1 << low; distance < end; distance *= 2)
    state = Reducer::merge(state, exchange_fields(state, distance, CountTo<State::size>{}));
  return state;
}

/// The part of `merge_threads` for the bits that number the warps.
template <class Reducer, bool WholeWarps, class State>
SINTER_DEVICE_FN State merge_warps(State state, int thread, int low, int high) {
  if (high <= warp_bits || high <= low) return state;
  static_assert(sizeof(State) <= largest_state);
  constexpr int shift = WholeWarps ? warp_bits : 0;
  auto* shared = static_cast<State*>(shared_memory<(WholeWarps ? warp_size : block_threads) * largest_state>());
  __syncthreads();  // for the readers of an earlier call
  if (!WholeWarps || thread % warp_size == 0) shared[thread >> shift] = state;
  __syncthreads();
  const int step = 1 << (low > warp_bits ? low : warp_bits);
  const int first = thread & ~((1 << high) - step);
  state = shared[first >> shift];
#pragma unroll 1
  for (int other = step; other < 1 << high; other += step)
    state = Reducer::merge(state, shared[(first + other) >> shift]);
  return state;
}

/// Merges the states of threads whose numbers differ only in the bits from `low` up to before `high`, and gives each
/// of them the result. Every thread of a warp calls it, and beyond bit 5 every thread of the block.
/// WholeWarps: by then the threads of a warp hold one state, so the block may have any size.
template <class Reducer, bool WholeWarps, class State>
SINTER_DEVICE_FN State merge_threads(State state, int thread, int low, int high) {
#pragma unroll
  for (int bit = 0; bit < warp_bits; ++bit) {
    if (bit >= low && bit < high)
      state = Reducer::merge(state, exchange_fields(state, 1 << bit, CountTo<State::size>{}));
  }
  return merge_warps<Reducer, WholeWarps>(state, thread, low, high);
}

/// Gives each thread the state of one warp, so that `1 << bits` neighbours have those of as many warps.
template <class State>
SINTER_DEVICE_FN State deal_warps(const State& state, int thread, int bits) {
  static_assert(sizeof(State) <= largest_state);
  auto* of_warps = static_cast<State*>(shared_memory<warp_size * largest_state>());
  __syncthreads();  // for the readers of an earlier call
  if (thread % warp_size == 0) of_warps[thread >> warp_bits] = state;
  __syncthreads();
  return of_warps[thread & ((1 << bits) - 1)];
}

/// Merges the states of the `1 << bits` neighbouring threads that share a row. A row of several warps fills its block.
/// Unrolls: a whole warp merges in fewer instructions, which take longer to compile.
template <class Reducer, bool Unrolls, class State>
SINTER_DEVICE_FN State merge_row(State state, int thread, int bits) {
  if constexpr (Unrolls) {
    if (bits >= warp_bits) {
      state = merge_threads<Reducer, true>(state, thread, 0, warp_bits);
      if (bits == warp_bits) return state;
      bits -= warp_bits;
      state = deal_warps(state, thread, bits);
    }
    return merge_in_warp<Reducer>(state, 0, bits);
  } else {
#pragma unroll 1
    for (;; bits -= warp_bits) {
      state = merge_in_warp<Reducer>(state, 0, bits);
      if (bits <= warp_bits) return state;
      state = deal_warps(state, thread, bits - warp_bits);
    }
  }
}

/// Reads past the first cache, which may hold an older copy of another block's write.
template <class... Fields, int... I>
SINTER_DEVICE_FN Pack<Fields...> load_fresh(const Pack<Fields...>& state, Ints<I...> /*fields*/) {
  return {{{*static_cast<const volatile Fields*>(&at<I>(state))}...}};
}

/// Whether this block is the last of `blocks` to get here. That one sees what all wrote, and resets the ticket.
SINTER_DEVICE_FN bool is_last_block(unsigned* ticket, unsigned blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
  __syncthreads();
  if (!is_last) return false;
  __threadfence();
  return true;
}

}  // namespace sinter::detail::cuda
