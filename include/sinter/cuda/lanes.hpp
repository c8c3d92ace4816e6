#pragma once

#include <cstdint>

#include "sinter/core/philox.hpp"
#include "sinter/cuda/loads.hpp"

// A thread's elements of each operand are loaded first, all of them, and then computed on. Functors are called from
// __device__ code alone, so that one without SINTER_FN is an error and not a kernel that does nothing.

namespace sinter::detail::cuda {

__device__ __noinline__ inline void report_index(IndexFault* fault, Index index, Index size) {
  report_bad_index(fault, index, size);
}

/// Turns an index into the offset that it adds in a gathered slot. False, and reported, for a bad one.
SINTER_DEVICE_FN bool resolve_index(Index& index, const Slot& source, IndexFault* fault) {
  const Index position = index < 0 && source.counts_from_end ? index + source.length : index;
  if (position < 0 || position >= source.length) {
    report_index(fault, index, source.length);
    return false;
  }
  index = position * source.gather_stride;
  return true;
}

template <class T, class I, int Width>
SINTER_DEVICE_FN Lanes<Computed<T>, Width> gather(const Slot& indices, Index index_offset, const Slot& source,
                                                  Index offset, Place place, IndexFault* fault) {
  Lanes<Computed<T>, Width> lanes{};
  if (Width > 1 && indices.column_stride == 0) {
    Index index = reinterpret_cast<const I*>(indices.data)[index_offset];
    if (resolve_index(index, source, fault)) lanes = load<T, Width>(source, offset + index, place);
    return lanes;
  }
  const Lanes<I, Width> picks = load<I, Width>(indices, index_offset, place);
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    Index index = picks[lane];
    const Place one{place.column + (lane < place.count ? lane * place.pitch : 0), 1, 1};
    if (resolve_index(index, source, fault)) lanes.values[lane] = load<T, 1>(source, offset + index, one)[0];
  }
  return lanes;
}

template <int Width>
SINTER_DEVICE_FN Lanes<Index, Width> positions_at(const Slot& slot, Index offset, Place place) {
  Lanes<Index, Width> lanes;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane)
    lanes.values[lane] = slot.origin + offset + (place.column + lane * place.pitch) * slot.column_stride;
  return lanes;
}

/// `columns` is the slot of the positions along the paired axis.
template <class T, int Width>
SINTER_DEVICE_FN Lanes<Computed<T>, Width> load_partners(const Slot& columns, Index column_offset, const Slot& source,
                                                         Index offset, Place place) {
  const Lanes<Index, Width> own = positions_at<Width>(columns, column_offset, place);
  const Index distance = columns.length;
  if (Width > 1 && place.count == Width && place.pitch == 1 && columns.column_stride == 1 &&
      source.gather_stride == 1) {
    const T* first = reinterpret_cast<const T*>(source.data) + offset + partner_of(own[0], distance);
    const bool is_in_one_half = distance > 1 && (own[0] >= distance || own[Width - 1] < distance);
    if (is_in_one_half && reinterpret_cast<std::uintptr_t>(first) % alignof(Vector<T, Width>) == 0) {
      return load_vector<T, Width>(first);
    }
  }
  Lanes<Computed<T>, Width> lanes;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    const bool is_real = lane < place.count;
    const Index partner = partner_of(is_real ? own[lane] : own[0], distance);
    const Place one{place.column + (is_real ? lane * place.pitch : 0), 1, 1};
    lanes.values[lane] = load<T, 1>(source, offset + partner * source.gather_stride, one)[0];
  }
  return lanes;
}

/// `slots` and `offsets` begin with those of the leaf.
template <class Leaf, int Width>
SINTER_DEVICE_FN Lanes<typename Leaf::type, Width> load_shifted(const Slot* slots, const Index* offsets, Place place) {
  using T = typename Leaf::stored;
  const Slot& source = slots[Leaf::shift_count];
  const T* elements[Width];
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    const Index column = place.column + (lane < place.count ? lane * place.pitch : 0);
    Index offset = offsets[Leaf::shift_count] + column * source.column_stride;
#pragma unroll
    for (int i = 0; i < Leaf::shift_count; ++i) {
      const Index index = slots[i].origin + offsets[i] + column * slots[i].column_stride;
      offset += shift_correction(index, slots[i].length, slots[i].counts_from_end) * slots[i].gather_stride;
    }
    elements[lane] = reinterpret_cast<const T*>(source.data) + offset;
  }
  bool is_vector = Width > 1 && reinterpret_cast<std::uintptr_t>(elements[0]) % alignof(Vector<T, Width>) == 0;
#pragma unroll
  for (int lane = 1; lane < Width; ++lane) is_vector &= elements[lane] == elements[0] + lane;
  if (is_vector) return load_vector<T, Width>(elements[0]);
  Lanes<typename Leaf::type, Width> lanes;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) lanes.values[lane] = load_vector<T, 1>(elements[lane])[0];
  return lanes;
}

__device__ __noinline__ inline std::uint32_t random_word(std::uint64_t seed, std::uint64_t counter, Index position) {
  const Words words = philox(seed, counter + static_cast<std::uint64_t>(position >> 2));
  const bool is_odd = (position & 1) != 0;
  return (position & 2) != 0 ? (is_odd ? words.word[3] : words.word[2]) : (is_odd ? words.word[1] : words.word[0]);
}

template <int Width>
SINTER_DEVICE_FN Lanes<std::uint32_t, Width> random_at(const Slot& slot, Index offset, Place place) {
  const auto* replay = reinterpret_cast<const std::uint64_t*>(slot.data);
  const std::uint64_t seed = replay != nullptr ? replay[0] : slot.seed;
  const std::uint64_t counter = replay != nullptr ? replay[1] + slot.counter : slot.counter;
  const Lanes<Index, Width> positions = positions_at<Width>(slot, offset, place);
  Lanes<std::uint32_t, Width> lanes;
  if (Width % 4 == 0 && slot.is_wide) {
    Words words;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      if (lane % 4 == 0) words = philox(seed, counter + static_cast<std::uint64_t>(positions[lane] >> 2));
      lanes.values[lane] = words.word[lane % 4];
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) lanes.values[lane] = random_word(seed, counter, positions[lane]);
  }
  return lanes;
}

/// Loads the leaves of a tree at one place.
template <int Width, int Count>
struct Loader {
  static constexpr int width = Width;

  template <int First, class Leaf>
  SINTER_DEVICE_FN auto leaf() const {
    const Slot& slot = table.slots[First];
    if constexpr (std::same_as<Leaf, Positions>) {
      return positions_at<Width>(slot, offsets.of[First], place);
    } else if constexpr (std::same_as<Leaf, RandomWords>) {
      return random_at<Width>(slot, offsets.of[First], place);
    } else if constexpr (std::same_as<Leaf, Partners<typename Leaf::stored>>) {
      return load_partners<typename Leaf::stored, Width>(slot, offsets.of[First], table.slots[First + 1],
                                                         offsets.of[First + 1], place);
    } else if constexpr (IsShifted<Leaf>) {
      return load_shifted<Leaf, Width>(&slot, &offsets.of[First], place);
    } else if constexpr (Leaf::slots == 2) {
      return gather<typename Leaf::stored, typename Leaf::index_type, Width>(
          slot, offsets.of[First], table.slots[First + 1], offsets.of[First + 1], place, table.fault);
    } else {
      return load<typename Leaf::stored, Width>(slot, offsets.of[First], place);
    }
  }

  template <int Target, class T>
  SINTER_DEVICE_FN void store(const Vector<T, Width>& vector) const {
    store_vector(table.slots[Target], offsets.of[Target], place, vector);
  }

  const Table<Count>& table;
  const Offsets<Count>& offsets;
  Place place;
};

/// A loader for the map after a fold, with that fold's results.
template <class T, int Width, int Count>
struct FoldedLoader : Loader<Width, Count> {
  template <int>
  SINTER_DEVICE_FN Lanes<T, Width> result() const {
    return results;
  }
  Lanes<T, Width> results;
};

template <class Result, class Op, class Positions, class... Readers>
struct ApplyReader;
template <class Result, class Op, int... I, class... Readers>
struct ApplyReader<Result, Op, Ints<I...>, Readers...> {
  SINTER_DEVICE_FN Result operator[](int lane) const {
    if constexpr (IsUserFunctor<Op>) {
      return result_of<Op, Result>(op.functor(at<I>(readers)[lane]...));
    } else {
      return result_of<Op, Result>(op(at<I>(readers)[lane]...));
    }
  }

  const Op& op;
  Branches<Readers...> readers;
};

template <int First, class Tree, class Source>
SINTER_DEVICE_FN auto fetch(const Tree& tree, const Source& source);

template <int First, class Tree, class Source, int... I>
SINTER_DEVICE_FN auto fetch_arguments(const Tree& tree, const Source& source, Ints<I...> /*arguments*/) {
  return ApplyReader<typename Tree::type, decltype(Tree::op), Ints<I...>,
                     decltype(fetch<First + Tree::template first_slot<I>>(at<I>(tree.arguments), source))...>{
      tree.op, {{{fetch<First + Tree::template first_slot<I>>(at<I>(tree.arguments), source)}...}}};
}

/// Loads what a tree that starts at slot First needs, from `source.leaf` and `source.result`. The value of a lane is
/// then `[lane]` of what it returns.
template <int First, class Tree, class Source>
SINTER_DEVICE_FN auto fetch(const Tree& tree, const Source& source) {
  if constexpr (IsProgram<Tree>) {
    constexpr int last = arity_of<Tree> - 1;
    return fetch<First + Tree::template first_slot<last>>(at<last>(tree.arguments), source);
  } else if constexpr (IsApply<Tree>) {
    return fetch_arguments<First>(tree, source, CountTo<arity_of<Tree>>{});
  } else if constexpr (IsLiteral<Tree>) {
    return Uniform<typename Tree::type>{tree.value};
  } else if constexpr (IsBack<Tree>) {
    return source.template result<First - Tree::distance>();
  } else if constexpr (IsStep<Tree>) {
    return source.template result<First + Tree::slots - 1>();
  } else {
    return source.template leaf<First, Tree>();
  }
}

/// Computes a stage's whole tree at the source's place, and stores the results.
template <class Tree, class Source, class... Outputs, int... I>
SINTER_DEVICE_FN void store_results(const Tree& tree, const Source& source, Pack<Outputs...>* /*types*/,
                                    Ints<I...> /*outputs*/) {
  const auto reader = fetch<0>(tree, source);
  Pack<Vector<Outputs, Source::width>...> vectors;
#pragma unroll
  for (int lane = 0; lane < Source::width; ++lane) {
    const auto value = reader[lane];
    (at<I>(vectors).set(lane, output_value<I>(value)), ...);
  }
  (source.template store<Tree::slots + I>(at<I>(vectors)), ...);
}
template <class Outputs, class Tree, class Source>
SINTER_DEVICE_FN void store_results(const Tree& tree, const Source& source) {
  store_results(tree, source, static_cast<Outputs*>(nullptr), CountTo<Outputs::size>{});
}

/// The sizes of the elements that a tree reads from memory, or-ed together.
template <class Tree>
inline constexpr int element_sizes = 0;
template <class T>
inline constexpr int element_sizes<Input<T>> = sizeof(T);
template <class T>
inline constexpr int element_sizes<ProductInput<T>> = sizeof(T);
template <class T, class I>
inline constexpr int element_sizes<Gathered<T, I>> = sizeof(T);
template <class T>
inline constexpr int element_sizes<Partners<T>> = sizeof(T);
template <class T, int Count>
inline constexpr int element_sizes<Shifted<T, Count>> = sizeof(T);
template <Role R, class Tree, class Reducer>
inline constexpr int element_sizes<Step<R, Tree, Reducer>> = element_sizes<Tree>;
template <class Result, class Op, class... Arguments>
inline constexpr int element_sizes<Apply<Result, Op, Arguments...>> = (0 | ... | element_sizes<Arguments>);

constexpr int width_for(int sizes) { return sizes >= 8 ? 2 : sizes >= 4 ? 4 : 8; }

/// The elements that a thread takes at once: 16 bytes of the widest, so that every access is coalesced.
template <class Tree, class Outputs = Pack<>>
inline constexpr int width_of = 0;
template <class Tree, class... Outputs>
inline constexpr int width_of<Tree, Pack<Outputs...>> =
    width_for((element_sizes<Tree> | ... | element_sizes<Input<Outputs>>));

}  // namespace sinter::detail::cuda
