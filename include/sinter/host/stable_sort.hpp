#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "sinter/host/memory.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/host/vectors.hpp"
#include "sinter/stages/sort.hpp"

// Two stable sorts of entries by their keys, neither of which branches on a key: a mispredicted comparison costs more
// than they spend on an entry.

namespace sinter::detail::host {

/// Up to this many entries, comparing all pairs in vectors costs less than the histograms of a radix sort.
inline constexpr Index most_sorted_by_rank = 128;
/// Up to this many are ranked before a vector of their keys could be loaded.
inline constexpr Index most_ranked_in_scalars = 6;
/// A radix sort takes wider digits, and so fewer passes, once the entries outnumber their values several times.
inline constexpr int narrow_digit_bits = 8;
inline constexpr int wide_digit_bits = 11;
inline constexpr Index least_for_wide_digits = 8192;
/// Long keys are first sorted by their leading bits alone: those that count the entries, and this many more, which
/// cover the exponent of a double and leave few ties.
inline constexpr Index spare_leading_bits = 14;

/// Calls `work(part, first, last)` for each of some equal parts of `count` entries, on a thread each.
template <class Work>
void for_each_part(Index count, Index parts, const Work& work) {
  if (parts == 1) return work(Index{0}, Index{0}, count);
  parallel_for(parts, [&](Index part) { work(part, count * part / parts, count * (part + 1) / parts); });
}

inline namespace SINTER_HOST_LOOPS {

/// Moves each entry to its rank, which is the number of entries that come before it.
template <class Key>
struct RankSortLoop {
  /// AVX2 compares only signed integers.
  using Signed = std::make_signed_t<Key>;
  static constexpr int lanes = 32 / sizeof(Key);
  using Lanes = Simd<Signed, lanes>;

  SINTER_HOST_FN static void run(const SortEntry<Key>* from, SortEntry<Key>* to, Index count) {
    static constexpr Signed lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    Signed keys[most_sorted_by_rank + lanes];
    for (Index i = 0; i < count; ++i) keys[i] = static_cast<Signed>(from[i].key ^ math::sign_bit<Key>);
    for (int lane = 0; lane < lanes; ++lane) keys[count + lane] = 0;
    typename Lanes::Vector lane;
    Lanes::load(lane, lane_numbers);
    for (Index first = 0; first < count; first += lanes) {
      const Index last = smaller(first + lanes, count);
      typename Lanes::Vector own;
      Lanes::load(own, keys + first);
      // An entry starts at its own place, moves up past each larger one before it, and down past each smaller one after
      // it. A comparison of vectors gives -1 where it holds.
      typename Lanes::Vector rank = lane + static_cast<Signed>(first);
      for (Index other = 0; other < first; ++other) rank += own < keys[other];
      for (Index other = first; other < last; ++other) {
        const auto others_lane = static_cast<Signed>(other - first);
        rank += ((own < keys[other]) & (lane > others_lane)) - ((own > keys[other]) & (lane < others_lane));
      }
      for (Index other = last; other < count; ++other) rank -= own > keys[other];
      Signed ranks[lanes];
      Lanes::store(ranks, rank);
      for (Index i = first; i < last; ++i) to[ranks[i - first]] = from[i];
    }
  }
};

/// Some bits of the distance between a key and the least one.
template <class Key>
struct Digit {
  Key of(const SortEntry<Key>& entry) const { return (entry.key - least) >> shift & mask; }

  Key least;
  Key mask;
  int shift;
};

template <class Key>
[[gnu::noinline]] void count_digits(const SortEntry<Key>* first, const SortEntry<Key>* last, Digit<Key> digit,
                                    std::uint32_t* counts) {
  SINTER_UNROLL(4)
  for (; first != last; ++first) ++counts[digit.of(*first)];
}

template <class Key>
[[gnu::noinline]] void place_by_digit(const SortEntry<Key>* first, const SortEntry<Key>* last, Digit<Key> digit,
                                      std::uint32_t* places, SortEntry<Key>* to) {
  SINTER_UNROLL(4)
  for (; first != last; ++first) to[places[digit.of(*first)]++] = *first;
}

template <class Key>
void sort_by_digit(const SortEntry<Key>* from, SortEntry<Key>* to, Index count, Index parts, Digit<Key> digit) {
  const auto values = static_cast<Index>(digit.mask) + 1;
  const auto bytes = static_cast<std::size_t>(parts * values) * sizeof(std::uint32_t);
  const Scratch scratch(bytes);
  // For each part and value of the digit: how many entries have it, and then where the next of them goes.
  auto* const places = static_cast<std::uint32_t*>(std::memset(scratch.data(), 0, bytes));
  for_each_part(count, parts, [&](Index part, Index first, Index last) {
    count_digits(from + first, from + last, digit, places + part * values);
  });
  std::uint32_t total = 0;
  for (Index value = 0; value < values; ++value) {
    total += std::exchange(places[value], total);
    for (Index part = 1; part < parts; ++part) total += std::exchange(places[part * values + value], total);
  }
  for_each_part(count, parts, [&](Index part, Index first, Index last) {
    place_by_digit(from + first, from + last, digit, places + part * values, to);
  });
}

template <class Key>
SortEntry<Key>* sort_entries(SortEntry<Key>* entries, SortEntry<Key>* spare, Index count, Index parts = 1);

/// Finishes entries that are in order by their leading bits.
template <class Key>
void sort_ties(SortEntry<Key>* entries, SortEntry<Key>* spare, Index count, Digit<Key> leading) {
  for (Index first = 0, last = 1; first < count; first = last++) {
    while (last < count && leading.of(entries[last]) == leading.of(entries[first])) ++last;
    if (last - first == 1 || sort_entries(entries + first, spare, last - first) != spare) continue;
    std::memcpy(entries + first, spare, static_cast<std::size_t>(last - first) * sizeof(SortEntry<Key>));
  }
}

/// Sorts by one digit after another, from the lowest, but only by bits in which the keys differ.
template <class Key>
[[gnu::noinline]] SortEntry<Key>* radix_sort(SortEntry<Key>* from, SortEntry<Key>* to, Index count, Index parts) {
  Key least = from[0].key;
  Key most = least;
  Key differing = 0;
  for (Index i = 1; i < count; ++i) {
    least = from[i].key < least ? from[i].key : least;
    most = from[i].key > most ? from[i].key : most;
    differing |= from[i].key ^ from[0].key;
  }
  if (least == most) return from;
  const int widest = count < least_for_wide_digits ? narrow_digit_bits : wide_digit_bits;
  const auto high = static_cast<Index>(std::bit_width(most - least));
  const Index span = high - std::countr_zero(differing);
  const Index telling = static_cast<Index>(std::bit_width(static_cast<Key>(count))) + spare_leading_bits;
  const Index passes = divide_up(span > 32 ? smaller(span, telling) : span, widest);
  const Index bits = smaller(divide_up(span, passes), widest);
  const auto low = static_cast<int>(larger(high - passes * bits, high - span));
  for (Index pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    sort_by_digit(from, to, count, parts, {least, (Key{1} << bits) - 1, static_cast<int>(low + pass * bits)});
  }
  if (high - low < span) sort_ties(from, to, count, {least, ~Key{0}, low});
  return from;
}

/// Returns whichever of the two arrays holds the result. Many entries are shared between `parts` threads.
template <class Key>
SortEntry<Key>* sort_entries(SortEntry<Key>* entries, SortEntry<Key>* spare, Index count, Index parts) {
  if (count > most_sorted_by_rank) return radix_sort(entries, spare, count, parts);
  if (count > most_ranked_in_scalars) {
    narrow_clone<RankSortLoop<Key>, const SortEntry<Key>*, SortEntry<Key>*, Index>()(entries, spare, count);
    return spare;
  }
  for (Index i = 0; i < count; ++i) {
    const Key key = entries[i].key;
    Index rank = 0;
    for (Index other = 0; other < i; ++other) rank += entries[other].key <= key ? 1 : 0;
    for (Index other = i + 1; other < count; ++other) rank += entries[other].key < key ? 1 : 0;
    spare[rank] = {key, entries[i].position};
  }
  return spare;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
