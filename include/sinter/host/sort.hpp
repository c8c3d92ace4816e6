#pragma once

#include <cstdint>
#include <cstring>

#include "sinter/host/map.hpp"
#include "sinter/host/stable_sort.hpp"

// A row is sorted whole, unless few of its elements are kept. Then it is filtered: an element becomes a candidate only
// if it beats the last of the best so far, which most blocks of elements fail as one. Whenever the candidates have
// doubled, they are sorted and cut back.

namespace sinter::detail {
namespace host {

/// Keys are made in chunks that stay in the first cache.
inline constexpr Index keys_in_chunk = 1024;
/// Filtering pays where a row has this many elements for each one that is kept.
inline constexpr Index least_filtering_ratio = 6;
/// Sorting an element costs as much as this many elements of a map.
inline constexpr Index sorting_cost = 16;
/// Threads share one row only if each gets this many of its elements. Fewer stay in one core's second cache.
inline constexpr Index least_sorted_part = 65536;

inline namespace SINTER_HOST_LOOPS {

template <class T>
struct KeyLoop {
  SINTER_HOST_FN static void run(const char* row, Index stride, Index first, Index count, bool is_descending,
                                 SortKey<T>* keys) {
    const Raw<T>* elements = reinterpret_cast<const Raw<T>*>(row) + first * stride;
    Index i = 0;
    for (; stride == 1 && i + map_lanes <= count; i += map_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < map_lanes; ++lane) keys[i + lane] = sort_key(elements[i + lane], is_descending);
    }
    for (; i < count; ++i) keys[i] = sort_key(elements[i * stride], is_descending);
  }
};

/// Moves `first` past the whole blocks in which every key is above the limit.
template <class Key>
struct SkipLoop {
  SINTER_HOST_FN static void run(const Key* keys, Index* first, Index count, Key limit) {
    Index i = *first;
    for (; i + map_lanes <= count; i += map_lanes) {
      Key found = 0;
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < map_lanes; ++lane) found |= 0 - static_cast<Key>(keys[i + lane] <= limit);
      if (found != 0) break;
    }
    *first = i;
  }
};

/// Gives a key that is no less than the best few: the largest of the least keys of as many groups of whole blocks.
template <class Key>
struct FirstLimitLoop {
  SINTER_HOST_FN static void run(const Key* keys, Index groups, Index blocks_in_group, Key* limit) {
    *limit = 0;
    for (Index group = 0; group < groups; ++group) {
      Key least = keys[0];
      for (Index block = 0; block < blocks_in_group; ++block, keys += map_lanes) {
        SINTER_SIMD_LOOP
        for (int lane = 0; lane < map_lanes; ++lane) least = keys[lane] < least ? keys[lane] : least;
      }
      *limit = least > *limit ? least : *limit;
    }
  }
};

/// Sorts the rows of one problem, whatever the type of their elements.
template <class Key>
class RowSorter {
 public:
  using Entry = SortEntry<Key>;
  using KeyReader = void (*)(const char* row, Index stride, Index first, Index count, bool is_descending, Key* keys);

  RowSorter(const SortProblem& problem, KeyReader read_keys)
      : problem_(problem), read_keys_(read_keys), rows_(problem.rows()), length_(problem.length()) {
    const Index most_parts = length_ / least_sorted_part;
    parts_ = most_parts > 1 && rows_.turns() < thread_count() ? smaller(most_parts, thread_count()) : 1;
    filters_ = length_ / parts_ >= larger(least_filtering_ratio * problem.kept, candidate_room());
  }

  const char* description() const { return filters_ ? "filtered for candidates" : "whole rows"; }

  [[gnu::noinline]] void run() const {
    if (parts_ > 1) return sort_rows(0, rows_.turns());
    for_runs_of_pieces(rows_.turns(), length_ + sorting_cost * (filters_ ? candidate_room() : length_),
                       [this](Index first, Index last) { sort_rows(first, last); });
  }

 private:
  Index candidate_room() const { return 2 * problem_.kept + map_lanes; }

  char* start_of(const Operand& operand, Index row) const {
    const Index offset = rows_.count > 1 ? rows_.offset(operand, row) : row * rows_.stride(operand, 0);
    return operand.address() + offset * operand.element_size;
  }

  void sort_rows(Index first_row, Index last_row) const {
    const Index room = filters_ ? parts_ * candidate_room() : length_;
    const Scratch scratch(2 * static_cast<std::size_t>(room) * sizeof(Entry));
    auto* const entries = static_cast<Entry*>(scratch.data());
    for (Index row = first_row; row < last_row; ++row) {
      const char* source = start_of(problem_.source, row);
      const Entry* sorted =
          filters_ ? best_of(source, entries, entries + room) : all_of(source, entries, entries + room);
      for_each_part(problem_.kept, filters_ ? 1 : parts_,
                    [&](Index /*part*/, Index first, Index last) { write(row, source, sorted, first, last); });
    }
  }

  /// Calls `visit(keys, position of the first, count)` for each chunk of a part of a row.
  template <class Visit>
  void for_each_chunk(const char* source, Index first, Index last, const Visit& visit) const {
    alignas(cache_line_bytes) Key keys[keys_in_chunk];
    for (; first < last; first += keys_in_chunk) {
      const Index count = smaller(keys_in_chunk, last - first);
      read_keys_(source, problem_.source.strides[problem_.axis], first, count, problem_.is_descending, keys);
      visit(keys, first, count);
    }
  }

  const Entry* all_of(const char* source, Entry* entries, Entry* spare) const {
    for_each_part(length_, parts_, [&](Index /*part*/, Index first, Index last) {
      for_each_chunk(source, first, last, [entries](const Key* keys, Index start, Index count) {
        for (Index i = 0; i < count; ++i) entries[start + i] = {keys[i], static_cast<std::uint32_t>(start + i)};
      });
    });
    return sort_entries(entries, spare, length_, parts_);
  }

  const Entry* best_of(const char* source, Entry* entries, Entry* spare) const {
    const Index room = candidate_room();
    for_each_part(length_, parts_, [&](Index part, Index first, Index last) {
      filter(source, first, last, entries + part * room, spare + part * room);
    });
    if (parts_ == 1) return entries;
    for (Index part = 1; part < parts_; ++part) copy_kept(entries + part * problem_.kept, entries + part * room);
    return sort_entries(entries, spare, parts_ * problem_.kept);
  }

  /// Leaves the best of a part of a row at the front of the candidates, in order.
  void filter(const char* source, Index first, Index last, Entry* candidates, Entry* spare) const {
    const auto skip = narrow_clone<SkipLoop<Key>, const Key*, Index*, Index, Key>();
    const Index kept = problem_.kept;
    Index held = 0;
    // No candidate has a larger key. A later element loses a tie, so nothing can beat a full set of zeros.
    Key limit = ~Key{0};
    bool is_settled = false;
    const auto cut_back = [&] {
      if (sort_entries(candidates, spare, held) == spare) copy_kept(candidates, spare);
      held = kept;
      is_settled = candidates[kept - 1].key == 0;
      limit = candidates[kept - 1].key - 1;
    };
    for_each_chunk(source, first, last, [&](const Key* keys, Index start, Index count) {
      if (start == first && count >= kept * map_lanes) {
        narrow_clone<FirstLimitLoop<Key>, const Key*, Index, Index, Key*>()(keys, kept, count / map_lanes / kept,
                                                                            &limit);
      }
      for (Index block = 0; block < count && !is_settled; block += map_lanes) {
        skip(keys, &block, count, limit);
        held +=
            add_candidates(keys + block, start + block, smaller(map_lanes, count - block), limit, candidates + held);
        if (held >= 2 * kept) cut_back();
      }
    });
    cut_back();
  }

  /// Returns how many keys are within the limit. It writes every one, so as not to branch.
  static Index add_candidates(const Key* keys, Index start, Index count, Key limit, Entry* candidates) {
    Index added = 0;
    for (Index i = 0; i < count; ++i) {
      const Key key = keys[i];
      candidates[added] = {key, static_cast<std::uint32_t>(start + i)};
      added += key <= limit ? 1 : 0;
    }
    return added;
  }

  void copy_kept(Entry* to, const Entry* from) const {
    std::memcpy(to, from, static_cast<std::size_t>(problem_.kept) * sizeof(Entry));
  }

  void write(Index row, const char* source, const Entry* sorted, Index first, Index last) const {
    const Index stride = problem_.results[0].strides[problem_.axis];
    auto* indices = reinterpret_cast<Index*>(start_of(problem_.results[0], row));
    for (Index i = first; i < last; ++i) indices[i * stride] = sorted[i].position;
    if (problem_.results.count == 1) return;
    char* values = start_of(problem_.results[1], row);
    const auto fetch = [&, source_stride = problem_.source.strides[problem_.axis]](auto size) {
      for (Index i = first; i < last; ++i) {
        std::memcpy(values + i * stride * size, source + sorted[i].position * source_stride * size, size);
      }
    };
    switch (problem_.source.element_size) {
      case 8: return fetch(std::integral_constant<int, 8>{});
      case 4: return fetch(std::integral_constant<int, 4>{});
      case 2: return fetch(std::integral_constant<int, 2>{});
      default: return fetch(std::integral_constant<int, 1>{});
    }
  }

  const SortProblem& problem_;
  KeyReader read_keys_;
  Loops rows_;
  Index length_;
  /// The threads that share each row.
  Index parts_;
  bool filters_;
};

/// The stage's `tree` is the SortProblem.
template <class T>
void run_sort(const Stage<Host>& stage) {
  SortProblem problem = *static_cast<const SortProblem*>(stage.tree);
  problem.results = kept(problem.results);
  expect_scratch(2 * problem.length() * Index{sizeof(SortEntry<SortKey<T>>)});
  const Planned<RowSorter<SortKey<T>>> sorter(kept(problem), clones_of<KeyLoop<T>>.best());
  if (!stage.reporting.say({sorter->description()})) sorter.submit();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <>
struct SortKernels<Host> {
  template <class T>
  static void run(Evaluation<Host>& evaluation, const SortProblem& problem) {
    Operand source = problem.source;
    Stage<Host> stage({problem.name}, &host::run_sort<T>, &problem, {&source, 1}, problem.results);
    evaluation.launch(stage);
  }
};

}  // namespace sinter::detail
