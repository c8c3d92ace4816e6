#pragma once

#include <cstdint>

#include "sinter/cuda/indexing.hpp"
#include "sinter/stages/sort.hpp"

// A merge sort. The first kernel sorts pieces of each row in shared memory, and the second merges groups of sorted
// runs, as often as it takes. Each run is cut back to the entries that are kept, so a topk soon has little left to
// merge. Positions break ties, so no two entries of a row are equal, and any way to sort them is stable.

namespace sinter::detail::cuda {

inline constexpr int sort_threads = 1024;

/// The entries of each row, as sorted runs that lie end to end. Only the last run may be shorter.
struct SortedRuns {
  /// Null for the elements of the source, which are runs of one; and for the results.
  void* entries;
  Divisor in_row;
  Divisor in_run;
};

/// One launch, which makes one run from each group of `1 << group_bits`.
struct SortStep {
  /// The source, the indices and the values, whose `data` is null if they are not wanted.
  Table<3> table;
  Index rows;
  SortedRuns from;
  SortedRuns to;
  Divisor groups_in_row;
  int group_bits;
  /// In a merge, `1 << searcher_bits` threads share the runs in which one entry is looked up.
  int searcher_bits;
  bool is_descending;
};

template <class Key>
SINTER_DEVICE_FN bool precedes(const SortEntry<Key>& a, const SortEntry<Key>& b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.position < b.position));
}

template <class T>
SINTER_DEVICE_FN T& element_in_row(const Table<3>& table, int slot, Index row, Index column) {
  const Slot& own = table.slots[slot];
  return reinterpret_cast<T*>(own.data)[offset_of_row(table, own, row) + column * own.column_stride];
}

/// Stores an entry that has this rank in its group, unless that is not kept.
template <class T>
SINTER_DEVICE_FN void store_ranked(const SortStep& step, Index row, Index group, Index rank,
                                   const SortEntry<SortKey<T>>& entry) {
  const Index place = group * step.to.in_run.value + rank;
  if (rank >= step.to.in_run.value || place >= step.to.in_row.value) return;
  if (step.to.entries != nullptr) {
    static_cast<SortEntry<SortKey<T>>*>(step.to.entries)[row * step.to.in_row.value + place] = entry;
    return;
  }
  element_in_row<Index>(step.table, 1, row, place) = entry.position;
  if (step.table.slots[2].data == nullptr) return;
  element_in_row<T>(step.table, 2, row, place) = element_in_row<T>(step.table, 0, row, entry.position);
}

/// Batcher's bitonic network, on each piece of this length among the two entries for every thread of the block.
template <class Key>
SINTER_DEVICE_FN void sort_pieces(SortEntry<Key>* entries, int length) {
  const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (int size = 2; size <= length; size *= 2) {
#pragma unroll 1
    for (int distance = size / 2; distance > 0; distance /= 2) {
      // At short distances a warp keeps to entries of its own.
      if (size > 2 * warp_size && distance >= warp_size) {
        __syncthreads();
      } else {
        __syncwarp();
      }
      const int low = 2 * thread - (thread & (distance - 1));
      const SortEntry<Key> a = entries[low];
      const SortEntry<Key> b = entries[low + distance];
      const bool rises = size == length || (low & size) == 0;
      if (precedes(b, a) != rises) continue;
      entries[low] = b;
      entries[low + distance] = a;
    }
  }
}

/// A block takes as many pieces as give each thread two entries.
template <class T>
__global__ void __launch_bounds__(sort_threads) sort_pieces_kernel(const __grid_constant__ SortStep step) {
  using Key = SortKey<T>;
  __shared__ SortEntry<Key> entries[2 * sort_threads];
  const unsigned count = 2 * blockDim.x;
  const int length = 1 << step.group_bits;
  const auto for_own_entries = [&](auto visit) {
#pragma unroll
    for (unsigned turn = 0; turn < 2; ++turn) {
      const unsigned at = turn * blockDim.x + threadIdx.x;
      Index row = (Index{blockIdx.x} * count + at) >> step.group_bits;
      const Index piece = step.groups_in_row.split(row);
      visit(entries[at], row, piece, static_cast<int>(at) & (length - 1));
    }
  };
  for_own_entries([&](SortEntry<Key>& entry, Index row, Index piece, int in_piece) {
    const Index column = piece * length + in_piece;
    // Padding has the last key and a later position than any element, so it ends up behind them.
    const bool is_real = row < step.rows && column < step.from.in_row.value;
    entry = {is_real ? sort_key(element_in_row<T>(step.table, 0, row, column), step.is_descending) : ~Key{0},
             static_cast<std::uint32_t>(column)};
  });
  __syncthreads();
  sort_pieces(entries, length);
  __syncthreads();
  for_own_entries([&](const SortEntry<Key>& entry, Index row, Index piece, int in_piece) {
    if (row < step.rows) store_ranked<T>(step, row, piece, in_piece, entry);
  });
}

/// How many entries of a sorted run precede one.
template <class Key>
SINTER_DEVICE_FN unsigned count_preceding(const SortEntry<Key>* run, unsigned length, const SortEntry<Key>& entry) {
  unsigned low = 0;
  while (length > 0) {
    const unsigned half = length / 2;
    const SortEntry<Key> middle = run[low + half];
    const bool is_below = precedes(middle, entry);
    low += is_below ? half + 1 : 0;
    length = is_below ? length - half - 1 : half;
  }
  return low;
}

/// An entry's rank in its group is the sum of its ranks in each run. The threads of a warp look up neighbouring entries
/// in one run, so they read nearly the same places.
template <class T>
__global__ void __launch_bounds__(sort_threads) merge_runs_kernel(const __grid_constant__ SortStep step) {
  using Entry = SortEntry<SortKey<T>>;
  __shared__ unsigned partial_ranks[sort_threads];
  const int thread = static_cast<int>(threadIdx.x);
  const int in_block = sort_threads >> step.searcher_bits;
  const int searcher = thread / in_block;
  const Index in_row = step.from.in_row.value;
  const Index in_run = step.from.in_run.value;

  Index row = Index{blockIdx.x} * in_block + (thread & (in_block - 1));
  const Index place = step.from.in_row.split(row);
  Index own_run = place;
  const Index own_rank = step.from.in_run.split(own_run);
  const Index group = own_run >> step.group_bits;
  Entry entry{};
  unsigned rank = 0;
  if (row < step.rows) {
    const Entry* entries = static_cast<const Entry*>(step.from.entries) + row * in_row;
    entry = entries[place];
#pragma unroll 1
    for (int in_group = searcher; in_group < 1 << step.group_bits; in_group += 1 << step.searcher_bits) {
      const Index run = (group << step.group_bits) + in_group;
      const Index left = in_row - run * in_run;
      if (left <= 0) break;
      rank += run == own_run ? static_cast<unsigned>(own_rank)
                             : count_preceding(entries + run * in_run, at_most(left, static_cast<int>(in_run)), entry);
    }
  }
  if (step.searcher_bits > 0) {
    partial_ranks[thread] = rank;
    __syncthreads();
    if (searcher > 0) return;
    for (int other = thread + in_block; other < sort_threads; other += in_block) rank += partial_ranks[other];
  }
  if (row < step.rows) store_ranked<T>(step, row, group, rank, entry);
}

}  // namespace sinter::detail::cuda
