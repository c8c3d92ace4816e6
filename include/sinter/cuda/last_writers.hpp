#pragma once

#include <cstdint>

#include "sinter/cuda/lanes.hpp"

// Threads write in no order, so index_copy first finds the last index that names each place, and only that one writes.

namespace sinter::detail::cuda {

/// A list of indices, and a hash table that holds, for each place that they name, the ordinal of the last one that
/// does. The table is at most half full. One more entry after it says whether all indices are in range.
template <class I>
struct LastWriters {
  /// Every byte of it is the same, so that a memset empties the table.
  static constexpr int vacant = -1;

  SINTER_FN Index entry_count() const { return (Index{1} << bits) + 1; }
  SINTER_DEVICE_FN bool has_bad_index() const { return entries[entry_count() - 1] != vacant; }

  SINTER_DEVICE_FN Index place_of(Index ordinal) const {
    const Index index = indices[ordinal * stride];
    return index < 0 ? index + length : index;
  }

  /// False, and reported, for an index that is out of range.
  SINTER_DEVICE_FN bool check(Index ordinal, Index place, IndexFault* fault) const {
    if (place >= 0 && place < length) return true;
    report_index(fault, indices[ordinal * stride], length);
    return false;
  }

  SINTER_DEVICE_FN void enter(int ordinal, IndexFault* fault) const {
    const Index place = place_of(ordinal);
    if (!check(ordinal, place, fault)) {
      atomicMax(&entries[entry_count() - 1], 0);
      return;
    }
    for (unsigned at = home_of(place);; at = after(at)) {
      const int holder = atomicCAS(&entries[at], vacant, ordinal);
      if (holder == vacant) return;
      if (place_of(holder) != place) continue;
      atomicMax(&entries[at], ordinal);
      return;
    }
  }

  /// Builds the table in shared memory. Every thread of the block calls it.
  SINTER_DEVICE_FN void enter_all_in_block(IndexFault* fault) {
    extern __shared__ int last_writers_of_block[];
    entries = last_writers_of_block;
    const int thread = static_cast<int>(threadIdx.x);
    for (int at = thread; at < entry_count(); at += block_threads) entries[at] = vacant;
    __syncthreads();
    for (int ordinal = thread; ordinal < count; ordinal += block_threads) enter(ordinal, fault);
    __syncthreads();
  }

  /// Once all indices have been entered.
  SINTER_DEVICE_FN bool is_last(Index ordinal, Index place) const {
    for (unsigned at = home_of(place);; at = after(at)) {
      const int holder = entries[at];
      if (holder == ordinal) return true;
      if (place_of(holder) == place) return false;
    }
  }

  /// Fibonacci hashing, which spreads places that are evenly spaced.
  SINTER_DEVICE_FN unsigned home_of(Index place) const {
    return static_cast<unsigned>(static_cast<std::uint64_t>(place) * 0x9e3779b97f4a7c15U >> (64 - bits));
  }
  SINTER_DEVICE_FN unsigned after(unsigned at) const { return (at + 1) & ((1U << bits) - 1); }

  const I* indices;
  Index stride;
  /// Of the indexed axis.
  Index length;
  int count;
  int bits;
  /// Null where each block builds the table for itself.
  int* entries;
};

template <class I>
__global__ void __launch_bounds__(block_threads)
    last_writers_kernel(const __grid_constant__ LastWriters<I> writers, IndexFault* fault) {
  const Index ordinal = Index{blockIdx.x} * block_threads + threadIdx.x;
  if (ordinal < writers.count) writers.enter(static_cast<int>(ordinal), fault);
}

/// Builds the table in the GPU's memory. The stage's `tree` is the LastWriters.
template <class I>
void launch_last_writers(const Stage<Cuda>& stage) {
  const auto& writers = *static_cast<const LastWriters<I>*>(stage.tree);
  const auto blocks = static_cast<unsigned>(divide_up(writers.count, block_threads));
  if (stage.reporting.note != nullptr && stage.reporting.say({counted(blocks, "block"), ", into a hash table"})) return;
  Launch launch(stage.device, stage.label);
  const auto bytes = static_cast<std::size_t>(writers.entry_count()) * sizeof(int);
  check(cudaMemsetAsync(writers.entries, LastWriters<I>::vacant, bytes, launch.stream()), "cudaMemsetAsync");
  last_writers_kernel<<<blocks, block_threads, 0, launch.stream()>>>(writers, launch.index_fault());
  launch.check();
}

}  // namespace sinter::detail::cuda
