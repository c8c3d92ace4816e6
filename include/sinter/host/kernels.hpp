#pragma once

#include <cstring>

#include "sinter/host/readers.hpp"

// The only host code that is compiled for each expression: loops over blocks of packed elements. Whatever is not
// packed (strides, broadcasts, gathers, random bits) is put in small buffers first, by code that is compiled once.

namespace sinter::detail::host {

template <class T, int Lanes>
struct LaneArray {
  alignas(64) T lanes[Lanes];
};

inline namespace SINTER_HOST_LOOPS {

/// Computes rows of at least `map_lanes` columns. A ragged end is one more block that overlaps the last; it is
/// computed before that and stored after, so an output may be an input too.
template <class Tree, class Outputs, Scalars Mask, class Positions = CountTo<Outputs::size>>
struct MapLoop;
template <class Tree, class... Outputs, Scalars Mask, int... I>
struct MapLoop<Tree, Pack<Outputs...>, Mask, Ints<I...>> {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, const Stream* outputs, Index rows,
                                 Index columns) {
    const Tree tree = *static_cast<const Tree*>(erased);
    const bool is_ragged = columns % map_lanes != 0;
    const Index whole_blocks = columns / map_lanes;
    Pack<LaneArray<Raw<Outputs>, map_lanes>...> ends;
    for (Index row = 0; row < rows; ++row) {
      const auto starts = pack(reinterpret_cast<Raw<Outputs>*>(outputs[I].data + row * outputs[I].row_step)...);
      for (int pass = 0; pass < (is_ragged ? 3 : 1); ++pass) {
        const Index column = pass == 0 ? 0 : pass == 1 ? columns - map_lanes : (whole_blocks - 1) * map_lanes;
        Cursor cursor{inputs, row, column, map_lanes, 0};
        auto reader = reader_of<Mask>(tree, cursor);
        auto to = pass == 1 ? pack(+at<I>(ends).lanes...) : pack((at<I>(starts) + column)...);
        Prefetcher<Mask != 0> prefetcher(cursor);
        for (Index blocks = pass > 0 ? 1 : whole_blocks - (is_ragged ? 1 : 0); blocks > 0; --blocks) {
          prefetcher.template advance<map_lanes>();
          SINTER_SIMD_LOOP
          SINTER_UNROLL_VECTORS(4)
          for (int lane = 0; lane < map_lanes; ++lane) {
            const auto value = reader[lane];
            ((at<I>(to)[lane] = static_cast<Raw<Outputs>>(output_value<I>(value))), ...);
          }
          reader.advance();
          ((at<I>(to) += map_lanes), ...);
        }
      }
      if (is_ragged)
        (std::memcpy(at<I>(starts) + columns - map_lanes, at<I>(ends).lanes, sizeof(Outputs) * map_lanes), ...);
    }
  }
};

/// The states of `fold_lanes` reductions, field by field.
template <class Reducer, class State = typename Reducer::State, class Positions = CountTo<State::size>>
struct LaneStates;
template <class Reducer, class... Fields, int... I>
struct LaneStates<Reducer, Pack<Fields...>, Ints<I...>> {
  SINTER_HOST_FN Pack<Fields...> get(int lane) const { return {{{static_cast<Fields>(at<I>(fields).lanes[lane])}...}}; }
  SINTER_HOST_FN void set(int lane, Pack<Fields...> state) { ((at<I>(fields).lanes[lane] = at<I>(state)), ...); }

  SINTER_HOST_FN void fill(Pack<Fields...> state) {
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) set(lane, state);
  }

  SINTER_HOST_FN void merge(const LaneStates& other) {
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) set(lane, Reducer::merge(get(lane), other.get(lane)));
  }

  /// The identity, hidden from the optimiser, which would fill with zeros through a slow `rep stos`.
  SINTER_HOST_FN static Pack<Fields...> opaque_identity() {
    Pack<Fields...> identity = Reducer::identity();
    asm("" : "+m"(identity));
    return identity;
  }

  SINTER_HOST_FN void clear_outside(int first, int last) {
    const Pack<Fields...> identity = Reducer::identity();
    SINTER_SIMD_LOOP
    SINTER_UNROLL_VECTORS(8)
    for (int lane = 0; lane < fold_lanes; ++lane) {
      const Pack<Fields...> state = get(lane);
      set(lane, {{{math::select((lane >= first) & (lane < last), at<I>(state), at<I>(identity))}...}});
    }
  }

  /// Merges all lanes, pairwise.
  template <int Half = fold_lanes / 2>
  SINTER_HOST_FN Pack<Fields...> total() {
    if constexpr (Half == 0) {
      return get(0);
    } else {
      SINTER_SIMD_LOOP
      SINTER_UNROLL_VECTORS(4)
      for (int lane = 0; lane < Half; ++lane) set(lane, Reducer::merge(get(lane), get(lane + Half)));
      return total<Half / 2>();
    }
  }

  Pack<LaneArray<Raw<Fields>, fold_lanes>...> fields;
};

/// Along: reduces each of at most `fold_lanes` rows, and sets that lane of one LaneStates.
/// Down: adds all rows to one LaneStates for each strip of columns. A ragged last strip overlaps the one before.
template <class Reducer, class Tree, Scalars Mask>
struct FoldLoop {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, void* states, Index rows, Index columns,
                                 bool down) {
    if (Mask != 0) down = false;
    const Tree tree = *static_cast<const Tree*>(erased);
    auto* results = static_cast<LaneStates<Reducer>*>(states);
    const Index last_block = larger(columns - fold_lanes, 0);
    const auto ragged = static_cast<int>(down ? 0 : columns % fold_lanes);
    const Index lines = down ? divide_up(columns, fold_lanes) : rows;
    const auto identity = LaneStates<Reducer>::opaque_identity();
    for (Index line = 0; line < lines; ++line) {
      LaneStates<Reducer> partial;
      LaneStates<Reducer> whole;
      for (int pass = 0; pass < (ragged != 0 ? 2 : 1); ++pass) {
        if (pass == 1) whole.fill(identity), whole.merge(partial);
        partial.fill(identity);
        Cursor cursor = down ? Cursor{inputs, 0, smaller(line * fold_lanes, last_block), 0, 1}
                             : Cursor{inputs, line, pass == 1 ? last_block : 0, fold_lanes, 0};
        auto reader = reader_of<Mask>(tree, cursor);
        Prefetcher<Mask != 0> prefetcher(cursor);
        for (Index blocks = down ? rows : pass == 1 ? 1 : columns / fold_lanes; blocks > 0; --blocks) {
          prefetcher.template advance<fold_lanes>();
          SINTER_SIMD_LOOP
          SINTER_UNROLL_VECTORS(8)
          for (int lane = 0; lane < fold_lanes; ++lane)
            partial.set(lane, Reducer::add(partial.get(lane), reader[lane]));
          reader.advance();
        }
      }
      if (ragged != 0) {
        const int first = columns < fold_lanes ? 0 : fold_lanes - ragged;
        partial.clear_outside(first, first + ragged);
        partial.merge(whole);
      }
      if (down) {
        results[line].merge(partial);
      } else {
        results->set(static_cast<int>(line), partial.total());
      }
    }
  }
};

/// Work on whole LaneStates, for at least their first `lanes` lanes.
template <class Reducer>
struct StateLoops {
  using States = LaneStates<Reducer>;
  static constexpr int group = 8;

  static void clear(void* states) { static_cast<States*>(states)->fill(States::opaque_identity()); }

  static void merge(void* into, const void* from, int lanes) {
    States& a = *static_cast<States*>(into);
    const States& b = *static_cast<const States*>(from);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) a.set(first + i, Reducer::merge(a.get(first + i), b.get(first + i)));
    }
  }

  static void finish(const void* from, int lanes, Index count, void* to) {
    const States& states = *static_cast<const States*>(from);
    auto* results = static_cast<Raw<typename Reducer::type>*>(to);
    for (int first = 0; first < lanes; first += group) {
      SINTER_SIMD_LOOP
      for (int i = 0; i < group; ++i) results[first + i] = Reducer::finish(states.get(first + i), count);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS

/// A compiled loop with its tree, and the slots that it reads, counted from the tree's first.
template <class Function>
struct Kernel {
  Function function;
  const void* tree;
  const int* inputs;
  int input_count;
};

using MapKernel = Kernel<void (*)(const void*, const Stream*, const Stream*, Index, Index)>;

struct FoldKernel : Kernel<void (*)(const void*, const Stream*, void*, Index, Index, bool)> {
  Index states_bytes;
  int result_size;
  void (*clear)(void* states);
  void (*merge)(void* into, const void* from, int lanes);
  void (*finish)(const void* states, int lanes, Index count, void* results);
};

inline namespace SINTER_HOST_LOOPS {

template <class Outputs, Scalars Mask = 0, class Tree>
MapKernel map_kernel(const Tree& tree) {
  return {best_clone<MapLoop<Tree, Outputs, Mask>, const void*, const Stream*, const Stream*, Index, Index>(), &tree,
          inputs_of<Tree>.slots, inputs_of<Tree>.count};
}

template <Scalars Mask = 0, class Tree, class Reducer>
FoldKernel fold_kernel(const Step<Role::fold, Tree, Reducer>& step) {
  using Loops = StateLoops<Reducer>;
  return {{best_clone<FoldLoop<Reducer, Tree, Mask>, const void*, const Stream*, void*, Index, Index, bool>(),
           &step.tree, inputs_of<Tree>.slots, inputs_of<Tree>.count},
          sizeof(LaneStates<Reducer>),
          sizeof(typename Reducer::type),
          &Loops::clear,
          &Loops::merge,
          &Loops::finish};
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
